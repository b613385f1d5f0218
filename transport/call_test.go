package transport

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func TestHandlersErrorsAreToldFromOthers(t *testing.T) {
	toPeerAndSelf(t, func(t *testing.T, from, to *Endpoint) {
		coded := &RemoteError{Code: "stale", Message: "the claim is stale", Detail: json.RawMessage(`{"claim":7}`)}
		Serve(to, "fail", func(_ context.Context, _ ID, withCode bool) (int, error) {
			if withCode {
				return 1, fmt.Errorf("finish: %w", coded)
			}
			return 1, errors.New("plain")
		})
		for withCode, want := range map[bool]*RemoteError{true: coded, false: {Message: "plain"}} {
			n, err := Call[bool, int](bounded(t), from, to.ID(), "fail", withCode)
			if got, _ := errors.AsType[*RemoteError](err); n != 0 || !reflect.DeepEqual(got, want) {
				t.Errorf("got %d, %#v; want %#v", n, err, want)
			}
		}
		if _, err := Call[bool, int](bounded(t), from, to.ID(), "absent", true); !errors.Is(err, errUnserved) {
			t.Errorf("an absent service: %v", err)
		}
	})
}

func TestCancelReachesTheHandler(t *testing.T) {
	toPeerAndSelf(t, func(t *testing.T, from, to *Endpoint) {
		ctx, cancel := context.WithCancel(bounded(t))
		defer cancel()
		stopped := make(chan ID, 1)
		Serve(to, "wait", func(ctx context.Context, caller ID, _ struct{}) (struct{}, error) {
			cancel()
			<-ctx.Done()
			stopped <- caller
			return struct{}{}, ctx.Err()
		})
		if _, err := Call[struct{}, struct{}](ctx, from, to.ID(), "wait", struct{}{}); !errors.Is(err, context.Canceled) {
			t.Errorf("the call ended with %v", err)
		}
		if caller := receive(t, stopped); caller != from.ID() {
			t.Errorf("the caller was %s", caller)
		}
	})
}

func TestCallSizeLimit(t *testing.T) {
	nodes := mustMesh(t, 1, "a", "b")
	Serve(nodes[1], "count", func(_ context.Context, _ ID, text string) (int, error) { return len(text), nil })
	largest := strings.Repeat("x", maxMessage-2)
	if n, err := Call[string, int](bounded(t), nodes[0], nodes[1].ID(), "count", largest); err != nil || n != len(largest) {
		t.Errorf("the largest message: %d, %v", n, err)
	}
	if _, err := Call[string, int](bounded(t), nodes[0], nodes[1].ID(), "count", largest+"x"); err == nil {
		t.Error("a larger message was sent")
	}
}
