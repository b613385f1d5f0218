openapi: 3.1.0
info:
  title: cloopd
  version: "1"
  description: |
    Every node serves the whole API on the socket cloopd.sock in its data folder, and knows the caller
    from the socket's peer credentials or, on a voter or standby, from the header Authorization: Bearer TOKEN:

        curl --unix-socket "$CLOOP_DIR/cloopd.sock" http://cloopd/v1/runs -d '{"argv": ["true"]}'

    A JSON request is at most 16 MiB, and a field that is not listed here is refused. A streamed reply
    that fails on the way ends with a cut connection, so that a part cannot pass for the whole.
servers:
  - url: http://cloopd
paths:
  /v1/runs:
    post:
      operationId: submit
      summary: Submit a run, or with each a group of runs.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RunRequest"}}}}
      responses:
        "201": {$ref: "#/components/responses/Created"}
        default: {$ref: "#/components/responses/Failure"}
    get:
      operationId: listRuns
      summary: List the runs that the caller may read.
      parameters:
        - {name: all, in: query, schema: {type: boolean}, description: "Add finished runs."}
        - {name: state, in: query, schema: {$ref: "#/components/schemas/RunState"}, description: "Only runs in this state."}
        - {name: group, in: query, schema: {type: string}, description: "Only the runs of this group."}
        - {name: limit, in: query, schema: {type: integer}, description: "200 by default, 10000 at most."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Run"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/explain:
    post:
      operationId: explain
      summary: Say where a run would go and why, and run nothing.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RunRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Explanation"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/runs/{id}:
    get:
      operationId: showRun
      summary: Describe a run or a group.
      parameters: [{$ref: "#/components/parameters/id"}]
      responses:
        "200": {$ref: "#/components/responses/Run"}
        default: {$ref: "#/components/responses/Failure"}
  /v1/runs/{id}/wait:
    get:
      operationId: waitRun
      summary: Describe a run or a group once it is neither queued nor running.
      parameters:
        - {$ref: "#/components/parameters/id"}
        - {name: after, in: query, schema: {type: integer}, description: "For one run, also answer once its version is above this."}
      responses:
        "200": {$ref: "#/components/responses/Run"}
        default: {$ref: "#/components/responses/Failure"}
  /v1/runs/{id}/receipt:
    get:
      operationId: receipt
      summary: Get a signed record that ties a finished run to the audit chain. Its body is a Receipt.
      parameters: [{$ref: "#/components/parameters/id"}]
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Signed"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/runs/{id}/stop:
    post:
      operationId: stopRun
      summary: Ask a run or a group to end.
      parameters: [{$ref: "#/components/parameters/id"}]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/StopRequest"}}}}
      responses:
        "200": {$ref: "#/components/responses/Run"}
        default: {$ref: "#/components/responses/Failure"}
  /v1/runs/{id}/retry:
    post:
      operationId: retryRun
      summary: Submit a finished run again, or the runs of a group that did not succeed.
      parameters: [{$ref: "#/components/parameters/id"}]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/RetryRequest"}}}}
      responses:
        "201": {$ref: "#/components/responses/Created"}
        default: {$ref: "#/components/responses/Failure"}
  /v1/runs/{id}/release:
    post:
      operationId: releaseRun
      summary: Queue a quarantined run again. Admins only.
      parameters: [{$ref: "#/components/parameters/id"}]
      responses:
        "200": {$ref: "#/components/responses/Run"}
        default: {$ref: "#/components/responses/Failure"}
  /v1/runs/{id}/logs:
    get:
      operationId: logs
      summary: Read an attempt's log.
      parameters:
        - {$ref: "#/components/parameters/id"}
        - {$ref: "#/components/parameters/attempt"}
        - {$ref: "#/components/parameters/offset"}
        - {name: follow, in: query, schema: {type: boolean}, description: "Go on until the attempt is over."}
        - {name: stream, in: query, schema: {type: string, enum: [stdout, stderr]}, description: "The plain bytes of one stream, without an offset. Otherwise both come in frames, which node/client decodes."}
      responses:
        "200": {description: OK, content: {application/octet-stream: {}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/runs/{id}/stdin:
    post:
      operationId: sendInput
      summary: Send the body as the input of a run that was submitted with stdin, once it has started.
      parameters: [{$ref: "#/components/parameters/id"}]
      requestBody: {content: {application/octet-stream: {}}}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Failure"}
  /v1/runs/{id}/attach:
    post:
      operationId: attach
      summary: Run a command inside a run's box, once it has started. The session is audited before it opens.
      description: >-
        After the reply, the connection carries lines of JSON, with bytes in base64 and 32 KiB of them a line at most.
        The caller sends {"data"}, {"size": {"rows", "cols"}} and {"end": true}. The node sends {"stdout"}, {"stderr"},
        {} as a sign of life, and last {"exit": {"code", "message"}}. Closing the connection kills the command.
      parameters:
        - {$ref: "#/components/parameters/id"}
        - {name: Upgrade, in: header, required: true, schema: {type: string, enum: [cloopd-attach]}}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/AttachRequest"}}}}
      responses:
        "101": {description: The session is open.}
        default: {$ref: "#/components/responses/Failure"}
  /v1/runs/{id}/resize:
    post:
      operationId: resize
      summary: Set the size of a run's terminal.
      parameters: [{$ref: "#/components/parameters/id"}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Terminal"}}}}
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Failure"}
  /v1/runs/{id}/files/{name}:
    get:
      operationId: file
      summary: Read a file that an attempt left.
      parameters:
        - {$ref: "#/components/parameters/id"}
        - {name: name, in: path, required: true, schema: {type: string, enum: [log, bundle, outputs]}, description: "A name from the outcome."}
        - {$ref: "#/components/parameters/attempt"}
        - {$ref: "#/components/parameters/offset"}
      responses:
        "200": {description: OK, content: {application/octet-stream: {}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/runs/{id}/source:
    get:
      operationId: source
      summary: Read the git objects of the snapshot that a run started from.
      parameters:
        - {$ref: "#/components/parameters/id"}
        - {name: have, in: query, schema: {type: array, items: {type: string}}, description: "Commits whose objects can be left out."}
      responses:
        "200": {description: OK, content: {application/octet-stream: {}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/sources:
    get:
      operationId: haves
      summary: List a project's snapshots on this node, so that an upload can leave their objects out.
      parameters:
        - {$ref: "#/components/parameters/project"}
        - {$ref: "#/components/parameters/repository"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Haves"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/sources/{commit}:
    put:
      operationId: upload
      summary: Upload the git objects of a snapshot, for a checkout workspace.
      parameters:
        - {name: commit, in: path, required: true, schema: {type: string}, description: "The commit of the Source."}
        - {name: head, in: query, schema: {type: string}, description: "The head of the Source."}
        - {name: dirty, in: query, schema: {type: boolean}, description: "Whether it holds uncommitted work."}
        - {$ref: "#/components/parameters/project"}
        - {$ref: "#/components/parameters/repository"}
      requestBody: {content: {application/octet-stream: {}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Source"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/status:
    get:
      operationId: status
      summary: Describe the mesh, by the leader's view or, without a quorum, by this node's.
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/nodes/{name}:
    get:
      operationId: showNode
      summary: Describe a node.
      parameters: [{$ref: "#/components/parameters/node"}]
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Node"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/nodes/{name}/{op}:
    post:
      operationId: operate
      summary: Change a node. Admins only.
      parameters:
        - {$ref: "#/components/parameters/node"}
        - {name: op, in: path, required: true, schema: {type: string, enum: [label, cordon, drain, uncordon, promote, demote, remove]}, description: "What to do."}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/NodeRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Node"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/invites:
    post:
      operationId: invite
      summary: Make a token for up --join. Admins only.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/InviteRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Invite"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/executors:
    get:
      operationId: executors
      summary: List every executor.
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/ExecutorStatus"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/executors/{node}/{name}/{op}:
    post:
      operationId: editExecutor
      summary: Change an executor, and get it once its node has tried it. Admins only.
      parameters:
        - {name: node, in: path, required: true, schema: {type: string}}
        - {name: name, in: path, required: true, schema: {type: string}}
        - {name: op, in: path, required: true, schema: {type: string, enum: [add, set, probe, remove]}}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/ExecutorRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/ExecutorStatus"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/projects:
    get:
      operationId: projects
      summary: List the named projects that the caller may use.
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Project"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/projects/{name}:
    get:
      operationId: project
      summary: Get a project.
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Project"}}}}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: setProject
      summary: Change a project's rules, and found it if need be. Admins only.
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/ProjectRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Project"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/projects/{name}/grants:
    post:
      operationId: grant
      summary: Add a grant. Admins only.
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}}
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Grant"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Project"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/projects/{name}/grants/{grant}:
    delete:
      operationId: revoke
      summary: End a grant, and take it back from the runs that hold it or kill them. Admins only.
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}}
        - {name: grant, in: path, required: true, schema: {type: string}}
        - {name: node, in: query, schema: {type: string}, description: "Only on this node."}
        - {name: kill, in: query, schema: {type: boolean}, description: "Kill every run that holds it."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Project"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/settings:
    get:
      operationId: settings
      summary: List the mesh's settings.
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Setting"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/settings/{key}:
    put:
      operationId: set
      summary: Change a setting, and list them all. Admins only.
      parameters:
        - {name: key, in: path, required: true, schema: {type: string}, description: "Such as max-retries."}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/SettingRequest"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Setting"}}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/audit:
    get:
      operationId: audit
      summary: Read audit rows, oldest first, one a line. Without parameters they end in a seal. Admins only.
      parameters:
        - {name: actor, in: query, schema: {type: string}, description: "A user, or user@node."}
        - {name: action, in: query, schema: {type: string}, description: "Such as run or run.finish."}
        - {name: target, in: query, schema: {type: string}, description: "Such as a run, a group or a node."}
        - {name: since, in: query, schema: {type: string, format: date-time}, description: "From this time on."}
        - {name: until, in: query, schema: {type: string, format: date-time}, description: "Before this time."}
        - {name: last, in: query, schema: {type: integer}, description: "Only the latest so many, 10000 at most."}
      responses:
        "200": {description: OK, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/AuditRecord"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/backup:
    post:
      operationId: backup
      summary: Get the mesh's state with its secrets and keys, as an age file under the passphrase. Admins only.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/BackupRequest"}}}}
      responses:
        "200": {description: OK, content: {application/octet-stream: {}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/recover:
    post:
      operationId: recover
      summary: Make this node the only voter of a mesh that has lost its quorum. Admins only.
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Recovered"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /v1/gc:
    post:
      operationId: gc
      summary: Delete what this node no longer has to keep. For root and the daemon's user.
      parameters:
        - {name: caches, in: query, schema: {type: boolean}, description: "Give up caches too."}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Collected"}}}}
        default: {$ref: "#/components/responses/Failure"}
  /healthz:
    get:
      operationId: health
      summary: Succeed while the daemon runs.
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Failure"}
  /readyz:
    get:
      operationId: ready
      summary: Succeed while a leader with a quorum has this node connected.
      responses:
        "200": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Failure"}
  /openapi.yaml:
    get:
      operationId: openAPI
      summary: Get this document.
      responses:
        "200": {description: OK, content: {application/yaml: {}}}
        default: {$ref: "#/components/responses/Failure"}
components:
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}, description: "The ID of a run or a group, a unique prefix of it, or last."}
    node: {name: name, in: path, required: true, schema: {type: string}, description: "The node's name."}
    name: {name: name, in: path, required: true, schema: {type: string}}
    attempt: {name: attempt, in: query, schema: {type: integer}, description: "Counted from 1. The latest by default."}
    offset: {name: offset, in: query, schema: {type: integer}, description: "How many bytes to skip."}
    project: {name: project, in: query, schema: {type: string}, description: "As in RunRequest."}
    repository: {name: repository, in: query, schema: {type: string}, description: "As in RunRequest."}
  responses:
    Done: {description: An empty object., content: {application/json: {schema: {type: object}}}}
    Run: {description: The run or the group., content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}}
    Created:
      description: The new run or group, which is on a quorum.
      headers: {Location: {schema: {type: string}}}
      content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}
    Failure:
      description: >-
        The status follows the code: 400 invalid, 401 unauthenticated, 403 forbidden, 404 not_found, 409 conflict and occupied,
        413 too_large, 422 unplaceable, 500 internal, 503 unavailable.
      content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}
  schemas:
    Size: {type: [integer, string], description: "Bytes. A request may also give text such as 2g, where a bare number is MiB."}
    Duration: {type: string, examples: [90s, 1h30m, 7d]}
    Labels: {type: object, additionalProperties: {type: string}}
    RunState:
      type: string
      enum: [queued, running, exited, failed, killed, lost, quarantined]
      description: exited covers every exit code of the workload; failed means that cloopd could not run it.
    Signal: {type: string, enum: [interrupt, terminate, kill]}
    Spec:
      type: object
      required: [argv]
      properties:
        argv: {type: array, items: {type: string}}
        node: {type: string, description: "Pin the run to this node."}
        labels: {$ref: "#/components/schemas/Labels"}
        arch: {type: string}
        driver: {type: string, enum: [sandbox, container, process, kubernetes], description: "By default container with an image, and otherwise sandbox."}
        executor: {type: string, description: "NODE/NAME, or NAME on any node."}
        image: {type: string}
        setup: {type: array, items: {type: string}, description: "Shell commands, baked once on top of the image."}
        gpus: {type: integer}
        network: {type: string, description: "none, public, or the name of an egress grant."}
        virtualized: {type: boolean}
        kernel_isolated: {type: boolean}
        git: {type: boolean, description: "Ask for a node that has git."}
        devices: {type: array, items: {type: string}, description: "Names of grants. Without the list, all that the project has."}
        interfaces: {type: array, items: {type: string}, description: "As devices."}
        granted_env: {type: array, items: {type: string}, description: "Narrows granted variables."}
        mounts: {type: array, items: {$ref: "#/components/schemas/WorkspaceMount"}}
        sandbox_file: {type: string, description: "The SHA-256 of the sandbox file that was read, or none. A workspace that has one is refused without it."}
        disk: {$ref: "#/components/schemas/Size"}
        cpus: {type: number}
        memory: {$ref: "#/components/schemas/Size"}
        pids: {type: integer}
        timeout: {$ref: "#/components/schemas/Duration"}
        workspace: {$ref: "#/components/schemas/Workspace"}
        write_back: {type: string, enum: [bundle, push, none], description: "bundle by default for a checkout or git workspace."}
        outputs: {type: array, items: {type: string}, description: "Globs of files to keep."}
        stdin: {type: boolean}
        terminal: {$ref: "#/components/schemas/Terminal"}
        on_lost: {type: string, enum: [retry, resume, fence, wait, fail], description: "By default wait if pinned, kept or bound, fail with stdin, and otherwise retry."}
        lost_after: {$ref: "#/components/schemas/Duration"}
        offline: {type: boolean, description: "Start on node without asking the leader. The mesh records the run once it has a quorum."}
        allow_hosts: {type: array, items: {type: string}, description: "HOST or HOST:PORT, reached through the door."}
        direct: {type: boolean, description: "Go only where packets get out too."}
        pull_request: {type: boolean, description: "For write_back push."}
        secrets: {type: array, items: {type: string}, description: "The only secrets of its project to take. Without the list it takes all."}
    AttachRequest:
      type: object
      required: [argv]
      properties:
        argv: {type: array, items: {type: string}}
        write: {type: boolean, description: "Without it the command's input is /dev/null."}
        terminal: {$ref: "#/components/schemas/Terminal", description: "In place of pipes. It takes write."}
    Workspace:
      type: object
      properties:
        kind: {type: string, enum: [checkout, git, kept, bind, none], description: "none by default."}
        source: {$ref: "#/components/schemas/Source", description: "For checkout. Upload it first."}
        repo: {type: string, description: "For git: a public URL."}
        ref: {type: string}
        depth: {type: integer}
        path: {type: string, description: "For bind: an absolute folder."}
        subdir: {type: string, description: "Where the command starts."}
    Source:
      type: object
      required: [commit]
      properties:
        commit: {type: string, description: "Names the whole snapshot."}
        head: {type: string, description: "The HEAD of the checkout."}
        dirty: {type: boolean}
    Terminal:
      type: object
      properties: {rows: {type: integer}, cols: {type: integer}}
    RunRequest:
      type: object
      allOf: [{$ref: "#/components/schemas/Spec"}]
      properties:
        project: {type: string, description: "A name. Without one, the project is private to the caller and repository."}
        repository: {type: string, description: "Any text that tells repositories apart."}
        env: {type: object, additionalProperties: {type: string}, description: "Stored encrypted, and never shown."}
        each: {type: array, items: {type: string}, description: "One run an item, with the item in CLOOP_ITEM."}
        idempotency_key: {type: string, description: "The same caller and key give the same run."}
    StopRequest:
      type: object
      properties: {signal: {$ref: "#/components/schemas/Signal", description: "terminate by default."}}
    RetryRequest:
      type: object
      properties: {idempotency_key: {type: string}}
    Run:
      type: object
      allOf: [{$ref: "#/components/schemas/Spec"}]
      required: [id, state, exit_code, node, attempts, caller, submitted, version]
      properties:
        id: {type: string}
        state: {$ref: "#/components/schemas/RunState"}
        exit_code: {type: [integer, "null"]}
        reason: {type: string}
        node: {type: string, description: "That of the latest attempt."}
        executor: {type: string}
        attempts: {type: array, items: {$ref: "#/components/schemas/Attempt"}}
        caller: {type: string}
        project: {type: string}
        env_names: {type: array, items: {type: string}}
        grants: {type: array, items: {type: string}}
        group: {type: string}
        item: {type: string}
        runs: {type: integer, description: "The size of a group, whose runs are ID-1 and so on."}
        states: {type: object, additionalProperties: {type: integer}, description: "A group's runs, counted by state."}
        submitted: {type: string, format: date-time}
        ended: {type: string, format: date-time}
        stop: {$ref: "#/components/schemas/Stop"}
        waiting: {type: array, items: {$ref: "#/components/schemas/Rejection"}}
        input_copies: {type: array, items: {type: string}, description: "The nodes that hold the snapshot."}
        version: {type: integer, description: "Grows when the run starts, moves or ends."}
        stale: {type: boolean, description: "Answered without a quorum."}
        tokens: {$ref: "#/components/schemas/Tokens"}
    Stop:
      type: object
      properties: {signal: {$ref: "#/components/schemas/Signal"}, by: {type: string}}
    Attempt:
      type: object
      properties:
        number: {type: integer}
        node: {type: string}
        executor: {type: string}
        claim: {type: string}
        terms: {$ref: "#/components/schemas/Terms"}
        started: {type: string, format: date-time}
        ended: {type: string, format: date-time}
        lost: {type: string, description: "Why its claim ended. Its outcome is then not the run's."}
        outcome: {$ref: "#/components/schemas/Outcome"}
        copies: {type: array, items: {type: string}, description: "The nodes that hold its files."}
        checkpointed: {type: boolean}
        refusals: {type: array, items: {$ref: "#/components/schemas/Decision"}}
        revoked: {type: array, items: {$ref: "#/components/schemas/Revocation"}}
    Outcome:
      type: object
      properties:
        state: {$ref: "#/components/schemas/RunState"}
        exit_code: {type: integer}
        reason: {type: string}
        files: {type: array, items: {$ref: "#/components/schemas/File"}}
        log_dropped: {type: integer, description: "Bytes left out by the log cap."}
        changes: {$ref: "#/components/schemas/Changes"}
        output_files: {type: integer}
        image: {type: string, description: "The digest that ran."}
        refused: {type: string, description: "Why changes or outputs did not come back."}
        blocked: {type: array, items: {$ref: "#/components/schemas/Blocked"}}
        pull_request: {type: string, description: "For write_back push."}
        pushed: {type: string}
    File:
      type: object
      properties: {name: {type: string}, size: {type: integer}, sha256: {type: string}}
    Changes:
      type: object
      properties:
        base: {type: string}
        head: {type: string}
        files: {type: integer}
        commits: {type: integer}
        squashed: {type: boolean, description: "The workload rewrote its history, so its files came back as one commit."}
    Haves:
      type: object
      properties: {commits: {type: array, items: {type: string}}}
    Explanation:
      type: object
      properties:
        ranked: {type: array, items: {$ref: "#/components/schemas/Ranked"}, description: "The executors that can start it now, the best first."}
        rejected: {type: array, items: {$ref: "#/components/schemas/Rejection"}}
    Ranked:
      type: object
      properties:
        executor: {type: string}
        platform: {$ref: "#/components/schemas/Platform"}
        warm: {type: boolean}
        free_slots: {type: integer}
    Rejection:
      type: object
      properties:
        executor: {type: string}
        constraint: {type: string}
        detail: {type: string}
        fix: {type: string}
        busy: {type: boolean, description: "Waiting is all it takes."}
    Platform:
      type: object
      properties: {os: {type: string}, arch: {type: string}}
    Status:
      type: object
      required: [node, leader, quorum, nodes]
      properties:
        mesh: {type: string}
        node: {type: string}
        leader: {type: string}
        quorum: {type: boolean}
        epoch: {type: integer}
        term: {type: integer}
        nodes: {type: array, items: {$ref: "#/components/schemas/Node"}}
        missing: {type: array, items: {type: string}, description: "Voters that do not answer."}
        tolerates: {type: integer, description: "How many more voters can fail."}
        advice: {type: string}
        running: {type: integer}
        queued: {type: integer}
        problem: {type: string, description: "What is wrong with this node itself."}
    Node:
      type: object
      allOf: [{$ref: "#/components/schemas/Platform"}]
      required: [name, id, role, state]
      properties:
        name: {type: string}
        id: {type: string}
        role: {type: string, enum: [voter, standby, worker]}
        state: {type: string, enum: [ready, degraded, unreachable, cordoned, draining]}
        reason: {type: string}
        labels: {$ref: "#/components/schemas/Labels", description: "Its own, with an admin's over them."}
        admin_labels: {$ref: "#/components/schemas/Labels"}
        version: {type: string}
        addrs: {type: array, items: {type: string}}
        gpus: {type: array, items: {$ref: "#/components/schemas/GPU"}}
        lendable: {$ref: "#/components/schemas/Lendable"}
        cpus: {type: integer}
        memory: {$ref: "#/components/schemas/Size"}
        slots: {type: integer}
        executors: {type: array, items: {$ref: "#/components/schemas/Executor"}}
        roaming: {type: boolean}
        metered: {type: boolean}
        no_git: {type: boolean}
        disk_full: {type: boolean}
        boot: {type: string}
        joined: {type: string, format: date-time}
        running: {type: integer}
        reserved_cpus: {type: number}
        reserved_memory: {$ref: "#/components/schemas/Size"}
        held: {type: integer, description: "Runs whose data it has. Not in Status."}
        path: {type: string, description: "How the node that was asked reaches it."}
        rtt_ms: {type: number}
        skew_seconds: {type: integer}
    Executor:
      type: object
      properties:
        name: {type: string}
        driver: {type: string}
        engine: {type: string}
        runtime: {type: string}
        image: {type: string}
        slots: {type: integer}
        labels: {$ref: "#/components/schemas/Labels"}
        ceiling: {$ref: "#/components/schemas/Ceiling"}
        probes: {type: integer}
        isolated: {type: boolean}
        pending: {type: boolean, description: "Its node has yet to try it."}
        unavailable: {type: string, description: "Why it can run nothing."}
        unenforced: {type: object, additionalProperties: {type: string}, description: "Limits and features that it lacks, and why."}
        isolation: {$ref: "#/components/schemas/Isolation"}
        allow: {type: array, items: {$ref: "#/components/schemas/Principal"}, description: "The access list. An empty one allows everybody."}
    ExecutorStatus:
      type: object
      allOf: [{$ref: "#/components/schemas/Executor"}]
      properties:
        node: {type: string}
        node_state: {type: string}
        running: {type: integer}
    ExecutorRequest:
      type: object
      properties:
        driver: {type: string, description: "For add; container by default."}
        engine: {type: string}
        runtime: {type: string}
        image: {type: string}
        slots: {type: integer}
        labels: {$ref: "#/components/schemas/Labels"}
        unlabel: {type: array, items: {type: string}}
        ceiling: {type: object, additionalProperties: {type: string}, description: "Keys and values as the max- settings have them."}
        allow: {type: array, items: {type: string}, description: "The access list. An empty one allows everybody."}
        disallow: {type: array, items: {type: string}}
    Isolation:
      type: object
      properties:
        virtualized: {type: boolean, description: "A claim."}
        kernel_isolated: {type: boolean, description: "A claim."}
        verdict: {type: string, enum: [verified, contradicted, unverified]}
        evidence: {type: string}
    Limits:
      type: object
      properties:
        cpus: {type: number}
        memory: {$ref: "#/components/schemas/Size"}
        disk: {$ref: "#/components/schemas/Size"}
        pids: {type: integer}
        timeout: {$ref: "#/components/schemas/Duration"}
    Ceiling:
      type: object
      allOf: [{$ref: "#/components/schemas/Limits"}]
      properties:
        network: {type: string, enum: [none, public, granted]}
    Terms:
      type: object
      properties:
        limits: {$ref: "#/components/schemas/Limits"}
        reductions: {type: array, items: {$ref: "#/components/schemas/Reduction"}}
        gpus: {type: array, items: {type: string}}
    Reduction:
      type: object
      properties:
        limit: {type: string}
        asked: {type: string}
        given: {type: string}
        source: {type: string}
    GPU:
      type: object
      properties:
        id: {type: string}
        vendor: {type: string}
        model: {type: string}
        memory: {$ref: "#/components/schemas/Size"}
        devices: {type: array, items: {type: string}}
    Lendable:
      type: object
      properties:
        devices: {type: array, items: {type: string}}
        interfaces: {type: array, items: {type: string}}
        folders: {type: array, items: {type: string}}
    Project:
      type: object
      properties:
        id: {type: string}
        name: {type: string}
        owner: {type: string}
        owner_name: {type: string}
        executor: {type: string}
        ceiling: {$ref: "#/components/schemas/Ceiling"}
        grants: {type: array, items: {$ref: "#/components/schemas/Grant"}}
        members: {type: array, items: {$ref: "#/components/schemas/Principal"}}
        node_labels: {type: object, additionalProperties: {type: string}, description: "Labels that an admin must have given the node."}
        push_scan: {type: string}
    ProjectRequest:
      type: object
      properties:
        executor: {type: string, description: "NODE/NAME or NAME; empty lifts the binding."}
        ceiling: {type: object, additionalProperties: {type: string}, description: "Keys and values as the max- settings have them."}
        node_labels: {type: object, additionalProperties: {type: string}, description: "Labels that an admin must have given the node."}
        push_scan: {type: string}
        unlabel: {type: array, items: {type: string}}
    Grant:
      type: object
      properties:
        name: {type: string}
        node: {type: string, description: "For a device, an interface or a folder."}
        node_id: {type: string, description: "Set by the mesh."}
        egress: {$ref: "#/components/schemas/Egress"}
        device: {$ref: "#/components/schemas/HostDevice"}
        interface: {$ref: "#/components/schemas/HostInterface"}
        folder: {$ref: "#/components/schemas/HostFolder"}
        expires: {type: string, format: date-time}
        node_labels: {type: object, additionalProperties: {type: string}, description: "Labels that an admin must have given the node."}
        secret: {$ref: "#/components/schemas/SecretGrant"}
        ttl: {$ref: "#/components/schemas/Duration", description: "How long it lasts."}
    Egress:
      type: object
      properties:
        public: {type: boolean}
        ranges: {type: array, items: {type: string, examples: [10.1.0.0/16]}}
        ports: {type: array, items: {$ref: "#/components/schemas/PortRange"}}
        hosts: {type: array, items: {type: string}}
        quota: {$ref: "#/components/schemas/Size", description: "The most bytes of one attempt."}
    PortRange:
      type: object
      properties:
        from: {type: integer}
        to: {type: integer}
    WorkspaceMount:
      type: object
      properties:
        source: {type: string}
        target: {type: string}
        read_only: {type: boolean}
    HostDevice:
      type: object
      properties:
        source: {type: string}
        target: {type: string}
        read_only: {type: boolean}
    HostFolder:
      type: object
      properties:
        source: {type: string}
        target: {type: string}
        read_only: {type: boolean}
    HostInterface:
      type: object
      properties:
        source: {type: string}
        target: {type: string}
        address: {type: string}
        gateway: {type: string}
        mtu: {type: integer}
    NodeRequest:
      type: object
      properties:
        set: {$ref: "#/components/schemas/Labels", description: "For label."}
        unset: {type: array, items: {type: string}, description: "For label."}
        reason: {type: string, description: "For cordon and drain."}
        force: {type: boolean, description: "For remove: give up the runs and data that only it has."}
    InviteRequest:
      type: object
      properties:
        voter: {type: boolean}
        labels: {$ref: "#/components/schemas/Labels"}
        ttl: {$ref: "#/components/schemas/Duration", description: "15m by default, 24h at most."}
        uses: {type: integer, description: "1 by default, 1000 at most."}
    Invite:
      type: object
      properties: {token: {type: string}, expires: {type: string, format: date-time}, uses: {type: integer}}
    Setting:
      type: object
      properties: {key: {type: string}, value: {type: string}, about: {type: string}}
    SettingRequest:
      type: object
      required: [value]
      properties: {value: {type: string}}
    Recovered:
      type: object
      properties: {node: {type: string}, removed: {type: array, items: {type: string}}}
    Collected:
      type: object
      properties: {expired_runs: {type: integer}, freed: {$ref: "#/components/schemas/Size"}}
    AuditRow:
      type: object
      properties:
        seq: {type: integer}
        time: {type: string, format: date-time}
        actor: {type: string}
        action: {type: string}
        target: {type: string}
        detail: {type: object, additionalProperties: {type: string}}
        prev: {type: string, description: "The hash of the row before."}
        hash: {type: string}
    AuditRecord:
      type: object
      allOf: [{$ref: "#/components/schemas/AuditRow"}]
      properties: {seal: {$ref: "#/components/schemas/Signed", description: "Alone on the last line. Its body is an AuditHead."}}
    AuditHead:
      type: object
      properties: {trimmed: {type: integer}, last: {type: integer}, hash: {type: string}}
    Signed:
      type: object
      properties:
        kind: {type: string}
        body: {type: object}
        key: {type: string, contentEncoding: base64}
        signature: {type: string, contentEncoding: base64, description: "Ed25519, over the kind, a line feed and the compact, HTML-escaped body."}
        succession: {type: array, items: {$ref: "#/components/schemas/Successor"}, description: "The keys from key to the one that signed."}
    Receipt:
      type: object
      properties:
        run: {type: string}
        item: {type: string}
        caller: {type: string}
        input_commit: {type: string}
        spec: {$ref: "#/components/schemas/Spec"}
        spec_digest: {type: string}
        state: {$ref: "#/components/schemas/RunState"}
        attempt: {$ref: "#/components/schemas/StoredAttempt"}
        row: {$ref: "#/components/schemas/AuditRow", description: "The row that ended the run."}
    StoredAttempt:
      type: object
      properties:
        number: {type: integer}
        node: {type: string, description: "A node ID."}
        node_name: {type: string}
        executor: {type: string}
        terms: {$ref: "#/components/schemas/Terms"}
        boot: {type: string}
        claim: {$ref: "#/components/schemas/Claim"}
        started: {type: string, format: date-time}
        ended: {type: string, format: date-time}
        lost: {type: string}
        outcome: {$ref: "#/components/schemas/Outcome"}
        holders: {type: array, items: {type: string}}
        checkpoint: {$ref: "#/components/schemas/Checkpoint"}
        lease: {$ref: "#/components/schemas/StoredLease"}
        refusals: {type: array, items: {$ref: "#/components/schemas/Decision"}}
        tokens: {$ref: "#/components/schemas/Tokens"}
    Claim:
      type: object
      properties: {epoch: {type: integer}, index: {type: integer}}
    Checkpoint:
      type: object
      properties:
        attempt: {type: integer}
        file: {$ref: "#/components/schemas/File"}
        holders: {type: array, items: {type: string}}
    Failure:
      type: object
      required: [error]
      properties: {error: {$ref: "#/components/schemas/Refusal"}}
    Refusal:
      type: object
      required: [code, message]
      properties:
        code: {type: string, enum: [invalid, unauthenticated, forbidden, not_found, conflict, occupied, too_large, unplaceable, unavailable, internal]}
        message: {type: string}
        try: {type: string, description: "The next step."}
        rejections: {type: array, items: {$ref: "#/components/schemas/Rejection"}}
