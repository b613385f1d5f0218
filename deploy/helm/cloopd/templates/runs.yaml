{{- if .Values.runs.enabled }}
{{- $namespace := printf "%s-runs" .Release.Name }}
{{ include "cloopd.namespace" $namespace }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: driver, namespace: {{ $namespace }}}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: driver, namespace: {{ $namespace }}}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete, get, list, watch]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, delete, list, patch]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: driver, namespace: {{ $namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: driver}
subjects:
  - {kind: ServiceAccount, name: driver, namespace: {{ $namespace }}}
  {{- if .Values.mesh.enabled }}
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
  {{- end }}
{{- end }}
