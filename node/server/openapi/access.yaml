paths:
  /v1/whoami:
    get:
      operationId: whoami
      summary: Describe the caller.
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Identity"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/tokens:
    get:
      operationId: listTokens
      summary: List the API tokens. Admins only.
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Token"}}}}}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: createToken
      summary: Make an API token. Admins only.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/TokenRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/NewToken"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/tokens/{name}:
    delete:
      operationId: revokeToken
      summary: End a token, and kill its unfinished runs. Admins only.
      parameters:
        - {$ref: "#/components/parameters/name"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/people:
    get:
      operationId: listPeople
      summary: List the linked callers. Admins only.
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Link"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/people/{name}:
    post:
      operationId: link
      summary: Change which callers are a person's. Admins only.
      parameters:
        - {$ref: "#/components/parameters/name"}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/MembersRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Link"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/projects/{name}:
    delete:
      operationId: removeProject
      summary: Remove a project that has no unfinished runs. For its owner and admins.
      parameters:
        - {$ref: "#/components/parameters/name"}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Failure"}
  /v1/projects/{name}/members:
    post:
      operationId: members
      summary: Change a project's members. For its owner and admins.
      parameters:
        - {$ref: "#/components/parameters/name"}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/MembersRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Project"}}}}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    BackupRequest:
      type: object
      properties:
        passphrase: {type: string}
    Identity:
      type: object
      properties:
        access: {type: string}
        name: {type: string}
        projects: {type: array, items: {type: string}}
    Link:
      type: object
      properties:
        key: {type: string}
        name: {type: string}
        person: {type: string}
    MembersRequest:
      type: object
      properties:
        add: {type: array, items: {type: string}, description: "USER@NODE, person:NAME, token:NAME, oidc:EMAIL or group:NAME."}
        drop: {type: array, items: {type: string}}
    NewToken:
      type: object
      properties:
        all_projects: {type: boolean}
        by: {type: string}
        expires: {type: string, format: date-time}
        groups: {type: array, items: {type: string}}
        id: {type: string}
        kind: {type: string}
        name: {type: string}
        projects: {type: array, items: {type: string}}
        role: {type: string, description: "viewer, runner or admin."}
        token: {type: string, description: "Shown this once."}
    Principal:
      type: object
      properties:
        key: {type: string}
        name: {type: string}
    Successor:
      type: object
      properties:
        key: {type: string, contentEncoding: base64}
        signature: {type: string, contentEncoding: base64}
    Token:
      type: object
      properties:
        all_projects: {type: boolean}
        by: {type: string}
        expires: {type: string, format: date-time}
        groups: {type: array, items: {type: string}}
        id: {type: string}
        kind: {type: string}
        name: {type: string}
        projects: {type: array, items: {type: string}}
        role: {type: string, description: "viewer, runner or admin."}
    TokenRequest:
      type: object
      properties:
        all_projects: {type: boolean}
        name: {type: string}
        projects: {type: array, items: {type: string}}
        role: {type: string, description: "viewer, runner or admin."}
        ttl: {$ref: "#/components/schemas/Duration", description: "How long it lasts."}
