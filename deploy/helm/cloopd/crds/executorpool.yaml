apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: executorpools.cloopd.dev}
spec:
  group: cloopd.dev
  scope: Namespaced
  names: {kind: ExecutorPool, plural: executorpools, singular: executorpool}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Waiting, type: integer, jsonPath: .status.waiting}
        - {name: Starting, type: integer, jsonPath: .status.starting}
        - {name: Idle, type: integer, jsonPath: .status.idle}
        - {name: Busy, type: integer, jsonPath: .status.busy}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          x-kubernetes-validations:
            - {rule: size(self.metadata.name) <= 40, message: the name has 40 characters at most}
          properties:
            metadata: {type: object}
            spec:
              type: object
              required: [credentialSecret, image, maxRunners]
              x-kubernetes-validations:
                - {rule: self.minRunners <= self.maxRunners, message: minRunners is more than maxRunners}
              properties:
                credentialSecret: {type: string, minLength: 1, description: 'The Secret whose key "credential" holds what cloopd pool create printed.'}
                image: {type: string, minLength: 1, description: "It has cloopd and git on its PATH, and the tools that the runs need."}
                minRunners: {type: integer, minimum: 0, default: 0, description: Runners that are kept ready for any project.}
                maxRunners: {type: integer, minimum: 0, maximum: 1000, description: The pool's own max_runners holds too.}
                scaleDownSeconds: {type: integer, minimum: 0, maximum: 86400, default: 60, description: How long a runner that no run needs is kept.}
                args: {type: array, items: {type: string}, description: Further flags for cloopd runner.}
                runtimeClassName: {type: string}
                nodeSelector: {type: object, additionalProperties: {type: string}}
                tolerations: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
                imagePullSecrets: {type: array, items: {type: object, properties: {name: {type: string}}}}
                resources: {type: object, x-kubernetes-preserve-unknown-fields: true}
                cache:
                  type: object
                  description: Volumes that keep a project's caches between runs. Each belongs to one project for life.
                  required: [size]
                  properties:
                    size: {x-kubernetes-int-or-string: true}
                    storageClassName: {type: string}
                    maxVolumes: {type: integer, minimum: 0, description: The default is twice maxRunners.}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                waiting: {type: integer}
                starting: {type: integer}
                idle: {type: integer}
                busy: {type: integer}
                volumes: {type: integer}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
