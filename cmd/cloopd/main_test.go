package main

import "testing"

func TestEachCommandIsFoundByItsName(t *testing.T) {
	c := &cli{}
	for _, cmd := range c.root("").Commands() {
		if only := c.root(cmd.Name()).Commands(); len(only) != 1 || only[0].Name() != cmd.Name() {
			t.Errorf("%s makes %d commands", cmd.Name(), len(only))
		}
	}
}
