paths:
  /v1/projects/{name}/plan:
    get:
      operationId: plan
      summary: Describe a project's plan.
      parameters:
        - {$ref: "#/components/parameters/name"}
        - {name: wait, in: query, schema: {type: string}, description: "Hold the answer back this long while the plan is running."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Plan"}}}}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: editPlan
      summary: Change a plan's settings, and add tasks, all or none. They wait for the next start.
      parameters:
        - {$ref: "#/components/parameters/name"}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/PlanRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Plan"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/projects/{name}/plan/start:
    post:
      operationId: startPlan
      summary: Run the tasks from an uploaded snapshot, as the caller.
      parameters:
        - {$ref: "#/components/parameters/name"}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/StartRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Plan"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/projects/{name}/plan/stop:
    post:
      operationId: stopPlan
      summary: Kill the runs of the tasks, which begin afresh at the next start.
      parameters:
        - {$ref: "#/components/parameters/name"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Plan"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/projects/{name}/tasks/{id}/{op}:
    post:
      operationId: operateOnTask
      summary: Approve, reset or skip a task.
      parameters:
        - {$ref: "#/components/parameters/name"}
        - {name: id, in: path, required: true, schema: {type: string}}
        - {name: op, in: path, required: true, schema: {type: string}}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/TaskRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Plan"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/features:
    get:
      operationId: listFeatures
      summary: List a project's features.
      parameters:
        - {name: project, in: query, schema: {type: string}, description: "As in RunRequest."}
        - {name: repository, in: query, schema: {type: string}, description: "As in RunRequest."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Feature"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/features/{feature}:
    put:
      operationId: newFeature
      summary: Make a feature that starts from an uploaded snapshot.
      parameters:
        - {name: feature, in: path, required: true, schema: {type: string}}
        - {name: project, in: query, schema: {type: string}, description: "As in RunRequest."}
        - {name: repository, in: query, schema: {type: string}, description: "As in RunRequest."}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Source"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Feature"}}}}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: removeFeature
      summary: Forget a feature. Its runs stay.
      parameters:
        - {name: feature, in: path, required: true, schema: {type: string}}
        - {name: project, in: query, schema: {type: string}, description: "As in RunRequest."}
        - {name: repository, in: query, schema: {type: string}, description: "As in RunRequest."}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    Feature:
      type: object
      properties:
        commits: {type: integer}
        files: {type: integer}
        name: {type: string}
        result: {type: string}
        run: {type: string}
        source: {$ref: "#/components/schemas/Source"}
    Outcome:
      properties:
        task: {$ref: "#/components/schemas/TaskReport"}
    Plan:
      type: object
      properties:
        budget: {type: integer}
        goal: {type: string}
        harness: {type: string}
        instructions: {type: string}
        parallel: {type: integer}
        project: {type: string}
        state: {type: string}
        stopped: {type: string}
        tasks: {type: array, items: {$ref: "#/components/schemas/Task"}}
        tokens: {$ref: "#/components/schemas/Tokens"}
    PlanRequest:
      type: object
      properties:
        budget: {type: integer}
        clear: {type: boolean}
        goal: {type: string}
        harness: {type: string}
        instructions: {type: string}
        parallel: {type: integer}
        tasks: {type: array, items: {$ref: "#/components/schemas/TaskSpec"}}
    Proposal:
      type: object
      properties:
        after: {type: array, items: {type: string}}
        description: {type: string}
        id: {type: string}
        title: {type: string}
    Run:
      properties:
        feature: {type: string}
        task: {type: string}
    RunRequest:
      properties:
        feature: {type: string}
    Spec:
      properties:
        harness: {type: string}
    StartRequest:
      type: object
      properties:
        budget: {type: integer}
        goal: {type: string}
        harness: {type: string}
        instructions: {type: string}
        parallel: {type: integer}
        run: {$ref: "#/components/schemas/RunRequest"}
    Task:
      type: object
      properties:
        added_by: {type: string}
        after: {type: array, items: {type: string}}
        approved_by: {type: string}
        check: {type: string}
        check_run: {type: string}
        command: {type: array, items: {type: string}}
        description: {type: string}
        files: {type: integer}
        from: {type: array, items: {type: string}}
        gate: {type: boolean}
        harness: {type: string}
        id: {type: string}
        reason: {type: string}
        run: {type: string}
        state: {type: string}
        summary: {type: string}
        title: {type: string}
        tokens: {$ref: "#/components/schemas/Tokens"}
    TaskReport:
      type: object
      properties:
        conflicts: {type: array, items: {type: string}}
        status: {type: string}
        summary: {type: string}
        tasks: {type: array, items: {$ref: "#/components/schemas/Proposal"}}
    TaskRequest:
      type: object
      properties:
        from_checkout: {type: boolean}
    TaskSpec:
      type: object
      properties:
        after: {type: array, items: {type: string}}
        check: {type: string}
        command: {type: array, items: {type: string}}
        description: {type: string}
        gate: {type: boolean}
        harness: {type: string}
        id: {type: string}
        title: {type: string}
