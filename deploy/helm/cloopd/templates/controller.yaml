{{- if .Values.controller.enabled }}
{{- $namespace := printf "%s-pools" .Release.Name }}
{{ include "cloopd.namespace" $namespace }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller, namespace: {{ $namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: controller, namespace: {{ $namespace }}}
rules:
  - {apiGroups: [cloopd.dev], resources: [executorpools], verbs: [list]}
  - {apiGroups: [cloopd.dev], resources: [executorpools/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [create, delete, list]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, delete, list, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: controller, namespace: {{ $namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: controller}
subjects:
  - {kind: ServiceAccount, name: controller, namespace: {{ $namespace }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: {{ $namespace }}}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector: {matchLabels: {app.kubernetes.io/name: cloopd-controller}}
  template:
    metadata: {labels: {app.kubernetes.io/name: cloopd-controller}}
    spec:
      serviceAccountName: controller
      {{- include "cloopd.pod" . | nindent 6 }}
      containers:
        - {{- include "cloopd.container" . | nindent 10 }}
          command: [cloopd, controller, --namespace, {{ $namespace }}]
          resources: {{ toJson .Values.controller.resources }}
{{- end }}
