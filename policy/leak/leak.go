// Package leak finds the values of secrets in a stream of bytes, however they are encoded or split.
package leak

// MinLength is the length of the shortest value that can be looked for.
const MinLength = 4

// Value is a secret's value, with the name to give in its place.
type Value struct {
	Name  string
	Bytes []byte
}
