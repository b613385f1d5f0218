paths:
  /v1/pools:
    get:
      operationId: listPools
      summary: List the pools, with their demand and their runners.
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Pool"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/pools/{name}/{op}:
    post:
      operationId: editPool
      summary: "Do one of create, cordon, uncordon, rotate-credential, revoke-credential and revoke. Admins only."
      parameters:
        - {$ref: "#/components/parameters/name"}
        - {name: op, in: path, required: true, schema: {type: string}}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/PoolRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Pool"}}}}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    Pool:
      type: object
      properties:
        cordoned: {type: boolean}
        credential: {type: string}
        driver: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
        max_runners: {type: integer}
        name: {type: string}
        runners: {type: array, items: {$ref: "#/components/schemas/Runner"}}
        token: {type: string}
        waiting: {type: object, additionalProperties: {type: integer}}
    PoolRequest:
      type: object
      properties:
        driver: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
        max_runners: {type: integer}
    Runner:
      type: object
      properties:
        name: {type: string}
        project: {type: string}
        run: {type: string}
        state: {type: string}
    Spec:
      properties:
        pool: {type: string}
