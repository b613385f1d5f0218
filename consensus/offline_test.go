package consensus

import (
	"testing"

	"github.com/cloopd/cloopd/policy"
)

func TestOfflineRunIsEnteredOnce(t *testing.T) {
	l := newLone(t)
	register := Command{Register: &Register{Submit: *submit("r").Submit, Node: "gone", Executor: policy.DriverSandbox}}
	register.Register.Order.Spec.Offline = true
	l.do(register, register)
	if r := must(l.Run("r")); r.State != policy.Lost {
		t.Fatalf("a run on a removed node is %s", r.State)
	}
	l.do(Command{Expire: &Expire{Runs: []string{"r"}}})
	l.reopen()
	l.refuse(register, "entered before")
}
