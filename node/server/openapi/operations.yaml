paths:
  /v1/builds:
    post:
      operationId: uploadBuild
      summary: Store the archive of a build on this node, and get its signed description. Admins only.
      requestBody: {required: true, content: {application/gzip: {}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Signed"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/rollout:
    get:
      operationId: rollout
      summary: Get every node's build, and how far the latest upgrade has got.
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Rollout"}}}}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: startRollout
      summary: Roll builds that this node has through the mesh, or with none stop that. Admins only.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/RolloutRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Rollout"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /metrics:
    get:
      operationId: metrics
      summary: Get this node's metrics for Prometheus.
      responses:
        "200": {description: OK, content: {text/plain: {}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/diagnosis:
    get:
      operationId: diagnosis
      summary: Check the mesh and this node, or for an admin every node. For root and the daemon's user.
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Finding"}}}}}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    Node:
      properties:
        build: {type: integer}
        trial: {type: boolean}
    NodeUpgrade:
      type: object
      properties:
        build: {type: integer}
        due: {type: boolean}
        name: {type: string}
        reason: {type: string}
        version: {type: string}
    Rollout:
      type: object
      properties:
        build: {type: integer}
        nodes: {type: array, items: {$ref: "#/components/schemas/NodeUpgrade"}}
        reason: {type: string}
        state: {type: string}
        version: {type: string}
    RolloutRequest:
      type: object
      properties:
        builds: {type: array, items: {$ref: "#/components/schemas/Signed"}}
        nodes: {type: array, items: {type: string}}
    Finding:
      type: object
      properties:
        check: {type: string}
        detail: {type: string}
        fix: {type: string}
        level: {type: string}
        node: {type: string}
