package scheduler

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/cloopd/cloopd/consensus"
	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/policy"
)

// Bounds on one Raft entry.
const (
	maxProposals = 256
	maxClaims    = 1024
)

// proposal is a command on its way to the goroutine that commits.
type proposal struct {
	command consensus.Command
	done    chan error
}

// propose commits a command and returns its refusal, if any. Other errors leave the outcome unknown.
func (t *term) propose(ctx context.Context, cmd consensus.Command) error {
	p := proposal{cmd, make(chan error, 1)}
	select {
	case t.proposals <- p:
		return <-p.done
	case <-ctx.Done():
		return ctx.Err()
	}
}

// confirmSince returns once no other node can have led before the given uptime.
func (t *term) confirmSince(ctx context.Context, uptime time.Duration) error {
	t.mu.Lock()
	confirmed := t.confirmed
	t.mu.Unlock()
	if confirmed >= uptime {
		return nil
	}
	return t.replica.Barrier(ctx)
}

// commitLoop is the only writer of the state. Whatever is proposed while one entry commits goes
// into the next, with the claims that it makes possible, so the cost of a sync is shared and a
// run that finds room is submitted and placed by one entry.
func (t *term) commitLoop() error {
	for {
		var batch []proposal
		select {
		case p := <-t.proposals:
			batch = t.gather(p)
		case <-t.replan:
		case <-t.ctx.Done():
			return t.ctx.Err()
		}
		results, err := t.commit(batch)
		for i, p := range batch {
			if err != nil {
				p.done <- consensus.ErrNotLeader
			} else {
				p.done <- results[i].Err
			}
		}
		if err != nil {
			return err
		}
	}
}

// gather adds the proposals that are waiting to first. A large one ends the batch.
func (t *term) gather(first proposal) []proposal {
	batch := []proposal{first}
	for len(batch) < maxProposals && !large(batch[len(batch)-1].command) {
		select {
		case p := <-t.proposals:
			batch = append(batch, p)
		default:
			return batch
		}
	}
	return batch
}

func large(cmd consensus.Command) bool {
	const small = 16 << 10
	if cmd.Submit == nil {
		return cmd.Stop != nil && len(cmd.Stop.Runs) > 1 || cmd.Expire != nil || cmd.Register != nil || cmd.Project != nil || cmd.Secret != nil || cmd.Plan != nil
	}
	size := len(cmd.Submit.Order.SealedEnv) + len(cmd.Submit.Order.Project.Grants)*small
	for _, text := range slices.Concat(cmd.Submit.Order.Spec.Argv, cmd.Submit.Order.Spec.Setup, cmd.Submit.Items) {
		size += len(text) + 1
	}
	return size > small
}

func (t *term) commit(batch []proposal) ([]consensus.Result, error) {
	commands := make([]consensus.Command, len(batch))
	for i, p := range batch {
		commands[i] = p.command
	}
	t.mu.Lock()
	err := t.followRoster()
	decided, unsettled := t.decide(commands)
	t.mu.Unlock()
	if commands = append(commands, decided...); err != nil || len(commands) == 0 {
		return nil, err
	}
	proposed := host.Uptime()
	results, err := t.replica.Propose(t.ctx, t.clock.now(), commands)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.confirmed = proposed
	if err := t.followRoster(); err != nil {
		return nil, err
	}
	for _, result := range results {
		t.absorb(result.Runs)
	}
	// What decide assumed of these may have been refused.
	for _, id := range unsettled {
		if r := t.state.LiveRun(id); r == nil {
			t.queue.Remove(id)
		} else {
			t.absorb([]*policy.Run{r})
		}
	}
	if t.queue.Len() > 0 {
		t.replan.send()
	}
	return results, nil
}

// decide returns the losses and claims that follow from the state and from the commands that are
// about to be applied, and the runs that it made assumptions about. The caller holds mu.
func (t *term) decide(commands []consensus.Command) (decided []consensus.Command, unsettled []string) {
	decided = t.giveUp()
	ending, fresh := map[string]bool{}, map[string]*policy.Run{}
	for i, cmd := range commands {
		switch {
		case cmd.Finish != nil && cmd.Finish.Current(t.state.LiveRun(cmd.Finish.Run)) != nil:
			ending[cmd.Finish.Run] = true
		case cmd.Submit != nil && len(cmd.Submit.Items) == 0 && t.state.LiveRun(cmd.Submit.ID) == nil:
			at, _ := t.state.Position()
			fresh[cmd.Submit.ID] = &policy.Run{ID: cmd.Submit.ID, Seq: at.Submitted + 1 + uint64(i), Order: &cmd.Submit.Order, InputHolders: cmd.Submit.InputHolders}
			t.queue.Push(fresh[cmd.Submit.ID])
			unsettled = append(unsettled, cmd.Submit.ID)
		}
	}
	if t.queue.Len() == 0 {
		return decided, unsettled
	}
	fleet, running := t.fleet(ending)
	for _, p := range t.queue.Plan(fleet, running, maxClaims) {
		r := cmp.Or(t.state.LiveRun(p.Run), fresh[p.Run])
		if r == nil {
			continue
		}
		claim := &consensus.Claim{Run: p.Run, Attempt: len(r.Attempts) + 1, Node: p.Host.ID, Executor: p.Executor.Name, Lost: t.moving[p.Run],
			Terms: r.TermsOn(p.String(), p.Executor.Ceiling, p.GPUs)}
		decided = append(decided, consensus.Command{Actor: consensus.MeshActor, Claim: claim})
		unsettled = append(unsettled, p.Run)
	}
	return decided, unsettled
}
