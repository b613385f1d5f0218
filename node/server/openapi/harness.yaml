components:
  schemas:
    Spec:
      properties:
        model: {type: string, description: "The model that the harness asks for. A command does not use it."}
    Node:
      properties:
        harnesses: {$ref: "#/components/schemas/HarnessFacts"}
    HarnessFacts:
      type: object
      properties:
        present: {type: array, items: {type: string}, description: "The coding agents that the node has."}
        installable: {type: array, items: {type: string}, description: "Those that it would install on their first use."}
