components:
  schemas:
    Executor:
      properties:
        kubernetes: {$ref: "#/components/schemas/Kubernetes"}
        network_policy: {type: string, enum: [unverified, asserted, proven, refuted, denied], description: "Whether the cluster enforces a NetworkPolicy."}
    ExecutorRequest:
      properties:
        kubernetes: {$ref: "#/components/schemas/KubernetesRequest"}
    Kubernetes:
      type: object
      properties:
        cluster_network: {type: boolean, description: "Where no policy is enforced, let runs have the cluster's network."}
        gpu_resource: {type: string}
        kubeconfig: {type: string, description: "The name of a secret, or in-cluster."}
        namespace: {type: string}
        network_policy: {type: string, description: "An admin's word: asserted, denied or empty."}
        node_selector: {type: object, additionalProperties: {type: string}}
        pull_secret: {type: string}
        schedule_wait: {$ref: "#/components/schemas/Duration"}
        tolerations: {type: array, items: {$ref: "#/components/schemas/Toleration"}}
    KubernetesRequest:
      type: object
      properties:
        cluster_network: {type: boolean, description: "Where no policy is enforced, let runs have the cluster's network."}
        gpu_resource: {type: string}
        kubeconfig: {type: string, description: "The name of a secret, or in-cluster."}
        namespace: {type: string}
        network_policy: {type: string, description: "An admin's word: asserted, denied or empty."}
        node_selector: {type: array, items: {type: string}, description: "K=V pairs, which replace the old ones."}
        pull_secret: {type: string}
        schedule_wait: {$ref: "#/components/schemas/Duration"}
        tolerations: {type: array, items: {type: string}, description: "Each KEY[=VALUE][:EFFECT]. They replace the old ones."}
    Toleration:
      type: object
      properties:
        effect: {type: string}
        key: {type: string}
        operator: {type: string}
        value: {type: string}
