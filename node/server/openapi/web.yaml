paths:
  /v1/runs/{id}/attach:
    get:
      operationId: attachWebSocket
      summary: Start a command inside a running box, over a WebSocket.
      description: >-
        The subprotocol is cloopd-attach. The first message is an AttachRequest, and each later one is a line of the
        session that POST describes. A Failure in place of an exit says why the session was refused or cut. On the
        TLS listener, a second subprotocol bearer.TOKEN stands for the Authorization header.
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        "101": {description: The WebSocket is open.}
        default: {$ref: "#/components/responses/Failure"}
  /v1/runs/{id}/logs/index:
    get:
      operationId: logIndex
      summary: List offsets at which reading a log can begin.
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
        - {name: attempt, in: query, schema: {type: integer}, description: By default the latest.}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/LogIndex"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/runs/{id}/diff:
    get:
      operationId: diff
      summary: Show the changes of a run that started from a checkout, as a patch.
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
        - {name: attempt, in: query, schema: {type: integer}, description: By default the latest.}
      responses:
        "200": {description: OK, content: {text/plain: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    LogIndex:
      type: object
      required: [size, offsets]
      properties:
        size: {type: integer, description: The bytes of the frames so far.}
        offsets: {type: array, items: {type: integer}, description: "Starts of frames, in order and at least 64 KiB apart. The first is 0."}
