package server

import (
	"encoding"
	"encoding/json"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/cloopd/cloopd/drivers/attach"
	"github.com/cloopd/cloopd/node/api"
	"github.com/cloopd/cloopd/policy"
)

// schemaValues has a value of the Go type that each object schema stands for.
var schemaValues = map[string]any{
	"Spec": policy.Spec{}, "Workspace": policy.Workspace{}, "Source": policy.Source{}, "Terminal": policy.Terminal{},
	"RunRequest": api.RunRequest{}, "StopRequest": api.StopRequest{}, "RetryRequest": api.RetryRequest{},
	"Run": api.Run{}, "Stop": policy.Stop{}, "Attempt": api.Attempt{}, "Outcome": policy.Outcome{}, "File": policy.File{},
	"Changes": policy.Changes{}, "Haves": api.Haves{}, "Explanation": policy.Explanation{}, "Ranked": policy.Ranked{},
	"Rejection": policy.Rejection{}, "Platform": policy.Platform{}, "Status": api.Status{}, "Node": api.Node{},
	"Executor": policy.Executor{}, "NodeRequest": api.NodeRequest{}, "InviteRequest": api.InviteRequest{}, "Invite": api.Invite{},
	"Setting": policy.Setting{}, "SettingRequest": api.SettingRequest{}, "Recovered": api.Recovered{}, "Collected": api.Collected{},
	"AuditRow": policy.AuditRow{}, "AuditRecord": api.AuditRecord{}, "AuditHead": policy.AuditHead{}, "Signed": policy.Signed{},
	"Receipt": policy.Receipt{}, "StoredAttempt": policy.Attempt{}, "Claim": policy.Claim{}, "Checkpoint": policy.Checkpoint{},
	"ExecutorStatus": api.Executor{}, "ExecutorRequest": api.ExecutorRequest{}, "Isolation": policy.Isolation{}, "Limits": policy.Limits{},
	"Ceiling": policy.Ceiling{}, "Terms": policy.Terms{}, "Reduction": policy.Reduction{}, "GPU": policy.GPU{}, "Lendable": policy.Lendable{},
	"Project": policy.Project{}, "ProjectRequest": api.ProjectRequest{}, "Grant": policy.Grant{}, "Egress": policy.Egress{}, "PortRange": policy.PortRange{},
	"WorkspaceMount": policy.WorkspaceMount{}, "HostDevice": policy.HostDevice{}, "HostFolder": policy.HostFolder{}, "HostInterface": policy.HostInterface{},
	"AttachRequest": attach.Request{}, "Failure": api.Failure{}, "Refusal": policy.Refusal{}, "StoredLease": policy.Lease{},
}

type docSchema struct {
	Ref        string `yaml:"$ref"`
	Type       any
	AllOf      []*docSchema `yaml:"allOf"`
	Required   []string
	Properties map[string]*docSchema
	Items      *docSchema
	Values     *docSchema `yaml:"additionalProperties"`
}

type docParameter struct {
	Ref      string `yaml:"$ref"`
	Name, In string
}

type document struct {
	Paths      map[string]map[string]struct{ Parameters []docParameter }
	Components struct {
		Parameters map[string]docParameter
		Schemas    map[string]*docSchema
	}
}

func wholeDocument(t *testing.T) []byte {
	t.Helper()
	text, err := openAPI()
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// describe adds the schemas of one topic, each named as its type is.
func describe(values ...any) bool { //nolint:unparam // the result lets a file call it at its top level
	for _, value := range values {
		schemaValues[reflect.TypeOf(value).Name()] = value
	}
	return true
}

var _ = describe(api.Identity{}, api.MembersRequest{}, api.TokenRequest{}, api.NewToken{}, api.BackupRequest{}, policy.Token{}, policy.Link{}, policy.Principal{}, policy.Successor{})

var _ = describe(api.SecretRequest{}, api.Secret{}, api.Rotated{}, api.Lease{}, api.RevokeRequest{}, policy.Revocation{}, policy.SealedValue{},
	policy.SecretGrant{}, policy.ForgeScope{}, policy.ModelScope{}, policy.ClusterScope{}, policy.Decision{}, policy.Tokens{}, policy.Blocked{})

var _ = describe(api.Pool{}, api.Runner{}, api.PoolRequest{})

var _ = describe(api.Plan{}, api.Task{}, api.PlanRequest{}, api.StartRequest{}, api.TaskRequest{}, api.Feature{}, policy.TaskSpec{}, policy.TaskReport{}, policy.Proposal{})

var _ = describe(api.RolloutRequest{}, api.Rollout{}, api.NodeUpgrade{}, policy.Finding{})

func readDocument[T any](t *testing.T) (doc T) {
	t.Helper()
	if err := yaml.Unmarshal(wholeDocument(t), &doc); err != nil {
		t.Fatal(err)
	}
	return doc
}

func TestOpenAPIListsExactlyTheRoutes(t *testing.T) {
	doc, routes := readDocument[document](t), new(Server).routes()
	for route, methods := range doc.Paths {
		for method, op := range methods {
			pattern := strings.ToUpper(method) + " " + route
			if routes[pattern].serve == nil {
				t.Errorf("%s is documented and not served", pattern)
			}
			delete(routes, pattern)
			var declared []string
			for _, p := range op.Parameters {
				if p.Ref != "" {
					p = doc.Components.Parameters[path.Base(p.Ref)]
				}
				if p.In == "path" {
					declared = append(declared, "{"+p.Name+"}")
				}
			}
			if !slices.Equal(declared, regexp.MustCompile(`\{\w+\}`).FindAllString(route, -1)) {
				t.Errorf("%s declares the path parameters %v", pattern, declared)
			}
		}
	}
	for pattern := range routes {
		t.Errorf("%s is served and not documented", pattern)
	}
}

func TestOpenAPIReferencesResolve(t *testing.T) {
	components := readDocument[struct{ Components map[string]map[string]any }](t).Components
	for _, ref := range regexp.MustCompile(`#/components/(\w+)/(\w+)`).FindAllStringSubmatch(string(wholeDocument(t)), -1) {
		if components[ref[1]][ref[2]] == nil {
			t.Errorf("%s is not defined", ref[0])
		}
	}
}

func TestOpenAPISchemasMatchTheirTypes(t *testing.T) {
	doc := readDocument[document](t)
	for name, s := range doc.Components.Schemas {
		if (s.Properties == nil) != (schemaValues[name] == nil) {
			t.Errorf("schemaValues should have %s if, and only if, it has properties", name)
		}
	}
	for name, value := range schemaValues {
		s := doc.Components.Schemas[name]
		if s == nil {
			t.Errorf("there is no schema %s", name)
			continue
		}
		properties, fields := map[string]*docSchema{}, jsonFields(reflect.TypeOf(value))
		for _, base := range s.AllOf {
			maps.Copy(properties, doc.Components.Schemas[path.Base(base.Ref)].Properties)
		}
		maps.Copy(properties, s.Properties)
		for field, typ := range fields {
			if !doc.describes(properties[field], typ) {
				t.Errorf("%s.%s is missing, or is not described as a %s", name, field, typ)
			}
		}
		for _, property := range slices.AppendSeq(s.Required, maps.Keys(properties)) {
			if fields[property] == nil {
				t.Errorf("%T has no field %s", value, property)
			}
		}
	}
}

// jsonFields returns the fields that encoding/json gives a struct: its own hide those that it embeds.
func jsonFields(typ reflect.Type) map[string]reflect.Type {
	fields, depth := map[string]reflect.Type{}, map[string]int{}
	for _, f := range reflect.VisibleFields(typ) {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" && !f.Anonymous {
			name = f.Name
		}
		if f.IsExported() && name != "" && name != "-" && (fields[name] == nil || len(f.Index) < depth[name]) {
			fields[name], depth[name] = f.Type, len(f.Index)
		}
	}
	return fields
}

// describes reports whether s is a schema for the JSON of typ.
func (d *document) describes(s *docSchema, typ reflect.Type) bool {
	if typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	switch {
	case s == nil:
		return false
	case s.Ref != "" && schemaValues[path.Base(s.Ref)] != nil:
		return reflect.TypeOf(schemaValues[path.Base(s.Ref)]) == typ
	case s.Ref != "":
		return d.describes(d.Components.Schemas[path.Base(s.Ref)], typ)
	}
	kind := s.Type
	if several, ok := kind.([]any); ok {
		kind = several[0]
	}
	switch zero := reflect.Zero(typ); {
	case typ == reflect.TypeFor[json.RawMessage]():
		return kind == "object"
	case typ.Implements(reflect.TypeFor[encoding.TextMarshaler]()), typ.Kind() == reflect.String,
		typ.Kind() == reflect.Slice && typ.Elem().Kind() == reflect.Uint8:
		return kind == "string"
	case typ.Kind() == reflect.Slice:
		return kind == "array" && d.describes(s.Items, typ.Elem())
	case typ.Kind() == reflect.Map:
		return kind == "object" && d.describes(s.Values, typ.Elem())
	case zero.CanInt(), zero.CanUint():
		return kind == "integer"
	case zero.CanFloat():
		return kind == "number"
	}
	return typ.Kind() == reflect.Bool && kind == "boolean"
}
