paths:
  /v1/secrets:
    get:
      operationId: listSecrets
      summary: List the secrets, without their values. Admins only.
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Secret"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/secrets/{name}:
    put:
      operationId: putSecret
      summary: Add a secret, or replace its value. Admins only.
      parameters:
        - {$ref: "#/components/parameters/name"}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/SecretRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Secret"}}}}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: removeSecret
      summary: Remove a secret, and revoke its grants. Admins only.
      parameters:
        - {$ref: "#/components/parameters/name"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Secret"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/keys/rotate:
    post:
      operationId: rotateKeys
      summary: Give the mesh new keys. Admins only.
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Rotated"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/leases:
    get:
      operationId: listLeases
      summary: List the leases that are out.
      parameters:
        - {name: run, in: query, schema: {type: string}, description: "All those of this run instead."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Lease"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/leases/{id}/revoke:
    post:
      operationId: revokeLease
      summary: Order a lease, RUN.ATTEMPT or RUN, taken back. Its state says how far that has got. For the run's caller and admins.
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/RevokeRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Lease"}}}}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    Blocked:
      type: object
      properties:
        count: {type: integer}
        fix: {type: string}
        host: {type: string}
        unreachable: {type: boolean, description: "The host is allowed, and the node could not connect to it. Then fix says why."}
    ClusterScope:
      type: object
      properties:
        namespaces: {type: array, items: {type: string}}
        resources: {type: array, items: {type: string}}
        verbs: {type: array, items: {type: string}}
    Decision:
      type: object
      properties:
        action: {type: string}
        detail: {type: string}
        grant: {type: string}
        refused: {type: string}
        target: {type: string}
        tokens: {$ref: "#/components/schemas/Tokens"}
    ForgeScope:
      type: object
      properties:
        branches: {type: array, items: {type: string}}
        repos: {type: array, items: {type: string}}
        write: {type: boolean}
    Lease:
      type: object
      properties:
        ends: {type: string, format: date-time}
        failure: {type: string}
        grants: {type: array, items: {type: string}}
        id: {type: string}
        node: {type: string}
        project: {type: string}
        revoked: {type: array, items: {$ref: "#/components/schemas/Revocation"}}
        run: {type: string}
        state: {type: string, description: "active, pending, unreachable, failed, revoked or ended."}
    ModelScope:
      type: object
      properties:
        models: {type: array, items: {type: string}}
    Revocation:
      type: object
      properties:
        at: {type: string, format: date-time}
        by: {type: string}
        grants: {type: array, items: {type: string}}
        kill: {type: boolean}
        on_node: {type: boolean}
        serial: {type: integer}
        why: {type: string}
    RevokeRequest:
      type: object
      properties:
        grant: {type: string}
        kill: {type: boolean}
    Rotated:
      type: object
      properties:
        generation: {type: integer}
    SealedValue:
      type: object
      properties:
        name: {type: string}
        sealed: {type: string, contentEncoding: base64}
    Secret:
      type: object
      properties:
        app_id: {type: string}
        by: {type: string}
        changed: {type: string, format: date-time}
        exposed: {type: string, description: "Nodes that could read the value and are no longer trusted."}
        host: {type: string}
        kind: {type: string}
        name: {type: string}
        projects: {type: array, items: {type: string}}
        user: {type: string}
        vendor: {type: string}
        version: {type: integer}
    SecretGrant:
      type: object
      properties:
        app_id: {type: string}
        cluster: {$ref: "#/components/schemas/ClusterScope"}
        forge: {$ref: "#/components/schemas/ForgeScope"}
        host: {type: string}
        kind: {type: string}
        model: {$ref: "#/components/schemas/ModelScope"}
        user: {type: string}
        vendor: {type: string}
    SecretRequest:
      type: object
      properties:
        app_id: {type: string}
        host: {type: string}
        kind: {type: string}
        replace: {type: boolean}
        user: {type: string}
        value: {type: string, description: "The value as text. Only a file keeps its closing line end."}
        value_base64: {type: string, contentEncoding: base64, description: "The value, where it is not text."}
        vendor: {type: string}
    StoredLease:
      type: object
      properties:
        done: {type: integer}
        failure: {type: string}
        former: {type: array, items: {$ref: "#/components/schemas/SealedValue"}}
        grants: {type: array, items: {type: string}}
        revoked: {type: array, items: {$ref: "#/components/schemas/Revocation"}}
        serial: {type: integer}
    Tokens:
      type: object
      properties:
        cached: {type: integer}
        input: {type: integer}
        output: {type: integer}
