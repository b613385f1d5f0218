# Three voters on one machine:
#
#   make build && deploy/image/build.sh bin/cloopd cloopd:local | docker load
#   docker compose -f deploy/compose/compose.yaml up --detach --wait
#   docker compose -f deploy/compose/compose.yaml exec a cloopd run -- echo hello
name: cloopd

x-base: &base
  image: ${CLOOP_IMAGE:-cloopd:local}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]

x-node: &node
  <<: *base
  restart: unless-stopped
  environment: {CLOOP_DIR: /data}
  tmpfs: [/tmp]
  # The sandbox makes user namespaces and mounts its own /proc, which Docker's defaults forbid.
  security_opt: ["no-new-privileges:true", seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
  healthcheck:
    test: [CMD, cloopd, status]
    interval: 5s
    start_period: 1m

services:
  # New volumes are root's.
  volumes:
    <<: *base
    user: "0"
    cap_add: [CHOWN]
    network_mode: none
    entrypoint: [chown, "65520:65520", /a, /b, /c]
    volumes: [node-a:/a, node-b:/b, node-c:/c]

  a:
    <<: *node
    command: [up, --new, --name, a, --advertise, "a:7433", --engine, none, --roaming=false]
    volumes: [node-a:/data]
    depends_on:
      volumes: {condition: service_completed_successfully}

  # Each node that is not a member yet gets an invite, which it deletes once it has joined.
  invites:
    <<: *base
    network_mode: none
    entrypoint:
      - sh
      - -ec
      - |
        umask 077
        for node in b c; do
          [ ! -e /$$node/roster.json ] || continue
          for try in $$(seq 60); do
            cloopd --dir /a invite --voter >/$$node/.cloopd-invite && continue 2
            sleep 1
          done
          exit 1
        done
    volumes: [node-a:/a, node-b:/b, node-c:/c]
    depends_on: [a]

  b:
    <<: *node
    command: [up, --name, b, --advertise, "b:7433", --engine, none, --roaming=false]
    volumes: [node-b:/data]
    depends_on: &invited
      invites: {condition: service_completed_successfully}

  c:
    <<: *node
    command: [up, --name, c, --advertise, "c:7433", --engine, none, --roaming=false]
    volumes: [node-c:/data]
    depends_on: *invited

volumes: {node-a: {}, node-b: {}, node-c: {}}
