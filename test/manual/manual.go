// Package manual keeps the generated parts of docs/ equal to the code that they describe.
package manual

import (
	"flag"
	"os"
	"strings"
	"testing"
)

var write = flag.Bool("write-docs", false, "rewrite the generated parts of docs/")

// Part fails the test unless the page has the text between its marks of that name. The test's package lies two folders deep.
func Part(t *testing.T, page, name, text string) {
	t.Helper()
	path, begin, end := "../../docs/"+page, "<!-- generated: "+name+" -->\n", "<!-- end -->\n"
	whole, err := os.ReadFile(path)
	before, rest, _ := strings.Cut(string(whole), begin)
	old, after, marked := strings.Cut(rest, end)
	switch text = "\n" + strings.TrimSpace(text) + "\n\n"; {
	case !marked:
		t.Fatalf("docs/%s has no part %q: %v", page, name, err)
	case old == text:
	case !*write:
		t.Errorf("the %s in docs/%s are out of date: go test ./cmd/cloopd ./node/server -run Manual -write-docs", name, page)
	default:
		if err := os.WriteFile(path, []byte(before+begin+text+end+after), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// Row returns a row of a table. Outside backticks, its cells are plain text.
func Row(cells ...string) string {
	row, plain := "|", strings.NewReplacer("*", `\*`, "<", `\<`)
	for _, cell := range cells {
		parts := strings.Split(strings.Join(strings.Fields(cell), " "), "`")
		for i := 0; i < len(parts); i += 2 {
			parts[i] = plain.Replace(parts[i])
		}
		row += " " + strings.ReplaceAll(strings.Join(parts, "`"), "|", `\|`) + " |"
	}
	return row + "\n"
}

// Head returns the first rows of a table.
func Head(titles ...string) string {
	return Row(titles...) + strings.Repeat("| --- ", len(titles)) + "|\n"
}
