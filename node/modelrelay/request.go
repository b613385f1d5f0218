package modelrelay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cloopd/cloopd/policy"
)

// object is a JSON object that every parser reads alike: its keys are plain, and differ by more than their case.
type object map[string]json.RawMessage

const maxFields = 256

func parseObject(data []byte) (object, error) {
	dec := json.NewDecoder(bytes.NewReader(data))
	if open, _ := dec.Token(); open != json.Delim('{') {
		return nil, errNotJSON()
	}
	fields, seen := object{}, map[string]bool{}
	for dec.More() {
		token, err := dec.Token()
		var value json.RawMessage
		if err != nil || dec.Decode(&value) != nil {
			return nil, errNotJSON()
		}
		key, _ := token.(string)
		folded := strings.ToLower(key)
		odd := strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) || key != folded && (folded == "model" || namesModels(folded))
		if odd || seen[folded] {
			return nil, policy.Refuse(policy.Invalid, "the request's key %.40q is repeated or oddly spelled", key)
		} else if len(fields) == maxFields {
			return nil, policy.Refuse(policy.TooLarge, "an object of the request has more than %d keys", maxFields)
		}
		fields[key], seen[folded] = value, true
	}
	if _, err := dec.Token(); err != nil || len(bytes.Trim(data[dec.InputOffset():], " \t\r\n")) > 0 {
		return nil, errNotJSON()
	}
	return fields, nil
}

func errNotJSON() error {
	return policy.Refuse(policy.Invalid, "the request's body must be one JSON object in UTF-8, and not compressed")
}

// namesModels reports whether a field lists the models to fall back on.
func namesModels(key string) bool { return key == "models" || key == "fallbacks" }

// vet checks a request's body against a scope. It returns the model, and the body to send.
// Prompted is true if that asks for a report of use which the workload did not ask for.
func vet(body []byte, at endpoint, scope policy.ModelScope) (model string, send []byte, prompted bool, err error) {
	if !utf8.Valid(body) {
		return "", nil, false, errNotJSON()
	}
	fields, err := parseObject(body)
	if err != nil {
		return "", nil, false, err
	}
	if model = at.model; model == "" && (json.Unmarshal(fields["model"], &model) != nil || !policy.IsModel(model)) {
		return "", nil, false, policy.Refuse(policy.Invalid, "the request names no model")
	}
	if string(fields["background"]) == "true" {
		return model, nil, false, policy.Refuse(policy.Forbidden, "a background response would outlive the run, and its tokens could not be counted")
	}
	permit := func(m string) error {
		if at.model != "" {
			m = strings.TrimPrefix(m, "models/")
		}
		if scope.Allows(m) {
			return nil
		}
		return policy.Refuse(policy.Forbidden, "the grant allows the models %s, and not %.80q", scope.Words(), m)
	}
	if len(scope.Models) > 0 {
		if err := cmp.Or(permit(model), fields.eachModel(permit, true)); err != nil {
			return model, nil, false, err
		}
	}
	if !at.mute || string(fields["stream"]) != "true" {
		return model, body, false, nil
	}
	options := object{}
	if raw := fields["stream_options"]; raw != nil && string(raw) != "null" {
		if options, err = parseObject(raw); err != nil || string(options["include_usage"]) == "true" {
			return model, body, false, err
		}
	}
	options["include_usage"] = json.RawMessage("true")
	fields["stream_options"], _ = json.Marshal(options) // all of it has been parsed
	send, err = json.Marshal(fields)
	return model, send, true, err
}

// eachModel visits every model that o names. With deep, that includes those of its tools, fallbacks and inner requests.
func (o object) eachModel(visit func(string) error, deep bool) error {
	for key, raw := range o {
		if key != "model" && (!deep || slices.Contains([]string{"messages", "input", "contents", "system", "metadata", "client_metadata", "logit_bias"}, key)) {
			continue
		}
		items := json.NewDecoder(bytes.NewReader(raw)) // raw has been parsed, so it cannot fail
		if raw[0] == '[' && key != "model" {
			_, _ = items.Token()
		}
		for item := json.RawMessage(nil); items.More() && items.Decode(&item) == nil; {
			var err error
			if item[0] == '{' && key != "model" {
				var inner object
				if inner, err = parseObject(item); err == nil {
					err = inner.eachModel(visit, false)
				}
			} else if (key == "model" || namesModels(key)) && string(item) != "null" {
				var model string
				_ = json.Unmarshal(item, &model) // what is no string stays empty, which no scope allows
				err = visit(model)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
