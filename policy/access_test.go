package policy

import "testing"

func TestNodeVouchesOnlyForItsOwnUsers(t *testing.T) {
	claimed := Caller{User: "root\n", Node: "voter", NodeName: "voter", Operator: true, Admin: true}
	c := new(Roster).Vouch(claimed, &Node{ID: "id", Name: "pi", Role: Worker})
	if c.Key() != `root\n@id` || c.NodeName != "pi" || !Refused(c.RequireAdmin("invite"), Forbidden) {
		t.Errorf("a worker vouched for %+v", c)
	}
	standby := &Node{Role: Standby}
	if new(Roster).Vouch(claimed, standby).RequireAdmin("invite") != nil || new(Roster).Vouch(Caller{Admin: true}, standby).Admin {
		t.Error("the admins of a trusted node should be its operators")
	}
}

func TestWhoMayReadAndControl(t *testing.T) {
	r := lostOn(OnLostRetry, "lab")
	project := NamedProject(r.Caller, "site")
	for _, c := range []struct {
		caller        Caller
		read, control bool
	}{
		{r.Caller, true, true},
		{Caller{User: "root", Node: "voter", Admin: true}, true, true},
		{Caller{User: "root", Node: "lab", Operator: true}, true, false},
		{Caller{User: "root", Node: "home", Operator: true}, true, false},
		{Caller{User: "root", Node: "other", Operator: true}, false, false},
		{Caller{User: "bo", Node: "home"}, false, false},
		{Caller{User: "ana", Node: "rejoined", NodeName: "home"}, false, false},
	} {
		if c.caller.MayRead(r, nil) != c.read || c.caller.MayControl(r) != c.control || (c.caller.MayUse(project) == nil) != c.control {
			t.Errorf("%+v: want read %v, control %v", c.caller, c.read, c.control)
		}
	}
}

func TestProjectsNeverShareAnID(t *testing.T) {
	ana, bo := Caller{User: "ana", Node: "a"}, Caller{User: "ana", Node: "b"}
	seen := map[string]bool{}
	for _, p := range []Project{PrivateProject(ana, ""), PrivateProject(ana, "x"), PrivateProject(bo, "x"), NamedProject(ana, "x"), NamedProject(bo, "x")} {
		if seen[p.ID] || !IsID(p.ID) {
			t.Errorf("%+v has a bad ID", p)
		}
		seen[p.ID] = true
	}
}

func TestALinkDoesNotSteerAnAdminsHostProcess(t *testing.T) {
	roster := Roster{Links: Links{{"ana", Principal{Key: "root@voter"}}, {"ana", Principal{Key: "ana@laptop"}}}}
	admin := roster.Vouch(Caller{User: "root", Operator: true}, &Node{ID: "voter", Role: Voter})
	linked := roster.Vouch(Caller{User: "ana"}, &Node{ID: "laptop", Role: Worker})
	for driver, want := range map[string]bool{DriverSandbox: true, DriverProcess: false} {
		if r := (&Run{Order: &Order{Caller: admin, Spec: Spec{Driver: driver}}}); linked.MayControl(r) != want || !admin.MayControl(r) {
			t.Errorf("with the %s driver the linked caller should control it: %t", driver, want)
		}
	}
}
