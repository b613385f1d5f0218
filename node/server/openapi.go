package server

import (
	"embed"
	"io/fs"

	"go.yaml.in/yaml/v3"
)

// openAPIParts has the document in api.yaml, and more of its paths and schemas in a file for each topic.
//
//go:embed openapi
var openAPIParts embed.FS

func openAPI() ([]byte, error) {
	whole := &yaml.Node{Kind: yaml.MappingNode}
	names, _ := fs.Glob(openAPIParts, "openapi/*.yaml") // the pattern is sound
	for _, name := range append([]string{"openapi/api.yaml"}, names...) {
		var part yaml.Node
		text, _ := openAPIParts.ReadFile(name) // it is there
		if err := yaml.Unmarshal(text, &part); err != nil {
			return nil, err
		}
		graft(whole, part.Content[0])
	}
	return yaml.Marshal(whole)
}

// graft adds to a mapping the entries of another that it lacks, at any depth.
func graft(onto, from *yaml.Node) {
	own := map[string]*yaml.Node{}
	for i := 0; i < len(onto.Content); i += 2 {
		own[onto.Content[i].Value] = onto.Content[i+1]
	}
	for i := 0; i < len(from.Content); i += 2 {
		if entry := own[from.Content[i].Value]; entry == nil {
			onto.Content = append(onto.Content, from.Content[i:i+2]...)
		} else if entry.Kind == yaml.MappingNode {
			graft(entry, from.Content[i+1])
		}
	}
}

func serveOpenAPI(c *call) error {
	document, err := openAPI()
	if err == nil {
		_, err = c.stream("application/yaml").Write(document)
	}
	return err
}
