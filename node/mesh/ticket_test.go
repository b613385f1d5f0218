package mesh

import (
	"crypto/ed25519"
	"encoding/json"
	"testing"
	"time"

	"github.com/cloopd/cloopd/node/datadir"
	"github.com/cloopd/cloopd/policy"
	"github.com/cloopd/cloopd/transport"
)

func ticketRoster() (key ed25519.PrivateKey, roster *policy.Roster, ticket Ticket) {
	key = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	worker := &policy.Node{ID: policy.NodeID(transport.IDOf(datadir.Public(key))), Name: "w", Role: policy.Worker}
	roster = &policy.Roster{Nodes: []*policy.Node{worker, {ID: "voter", Name: "v", Role: policy.Voter}}}
	admin := policy.Caller{User: "root", Node: "voter", NodeName: "v", Operator: true, Admin: true}
	return key, roster, Ticket{Caller: admin, Node: "voter", Spec: policy.Spec{Argv: []string{"true"}, Node: "v", Offline: true}}
}

func TestTicketSpeaksOnlyForItsSigner(t *testing.T) {
	key, roster, ticket := ticketRoster()
	signed, _ := policy.Sign(key, policy.KindTicket, ticket)
	r, err := OpenTicket(signed, roster)
	if err != nil || r.Caller.String() != "root@w" || r.Caller.Admin {
		t.Fatalf("got %+v, %v", r, err)
	}
	roster.Removed, roster.Nodes = []policy.NodeID{roster.Nodes[0].ID}, roster.Nodes[1:]
	if late, err := OpenTicket(signed, roster); err != nil || late.ID != r.ID {
		t.Fatalf("from a removed node: %+v, %v", late, err)
	}
	roster.Removed = nil
	if _, err := OpenTicket(signed, roster); !policy.Refused(err, policy.Forbidden) {
		t.Fatalf("from a stranger: %v", err)
	}
}

func TestTicketsThatAskOtherThingsAreOtherRuns(t *testing.T) {
	key, roster, first := ticketRoster()
	idOf := func(ticket Ticket) string {
		signed, _ := policy.Sign(key, policy.KindTicket, ticket)
		r, err := OpenTicket(signed, roster)
		if err != nil {
			t.Fatal(err)
		}
		return r.ID
	}
	repeat, command, node := first, first, first
	repeat.Submitted = time.Unix(1, 0)
	command.Spec.Argv = []string{"false"}
	node.Node, node.Spec.Node = roster.Nodes[0].ID, "w"
	if id := idOf(first); idOf(repeat) != id || idOf(command) == id || idOf(node) == id {
		t.Fatalf("%s: repeated %s, with another command %s, on another node %s", id, idOf(repeat), idOf(command), idOf(node))
	}
}

func FuzzOpenTicket(f *testing.F) {
	key, roster, ticket := ticketRoster()
	body, _ := json.Marshal(ticket)
	f.Add(body)
	f.Fuzz(func(t *testing.T, body []byte) {
		signed, _ := policy.Sign(key, policy.KindTicket, json.RawMessage(body))
		if r, err := OpenTicket(signed, roster); err == nil && (r.Caller.Admin || !r.Spec.Offline || r.Spec.OnLost != policy.OnLostWait || !policy.IsID(r.ID)) {
			t.Fatalf("opened as %+v", r.Order)
		}
	})
}
