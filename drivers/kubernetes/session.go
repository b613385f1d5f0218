package kubernetes

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/cloopd/cloopd/drivers/host"
	"github.com/cloopd/cloopd/drivers/internal/inner"
	"github.com/cloopd/cloopd/drivers/internal/resume"
	"github.com/cloopd/cloopd/drivers/kube"
)

// answerPatience is how long the binary has to arrive in a Pod and answer.
const answerPatience = 5 * time.Minute

// session is a running Pod with the line to its init.
type session struct {
	*inner.Line
	client *kube.Client
	pod    *kube.Pod
	hello  inner.Hello
	link   *resume.Link
	keeper sync.WaitGroup
}

// open starts a Pod up to where its init waits for an order. The end of ctx hangs up. The caller removes the Pod, even after an error.
func (p *plan) open(ctx context.Context, c *kube.Client, manifest kube.Object, policed bool, note func(string)) (s *session, err error) {
	if err := p.create(ctx, c, manifest, policed); err != nil {
		return nil, err
	}
	s = &session{client: c}
	if s.pod, err = p.await(ctx, c, note); err != nil {
		return nil, err
	}
	stream, err := s.install(ctx, p.Site.Init)
	if err != nil {
		return nil, fmt.Errorf("send cloopd into the Pod: %w", err)
	}
	s.link = resume.New()
	s.Line, ctx = inner.NewLine(ctx, s.link, s.link)
	s.keeper.Go(func() { s.keep(ctx, stream, note) })
	var ok bool
	if s.hello, ok = s.Greet(); !ok {
		s.close()
		return nil, errors.New("the Pod's init did not answer")
	}
	return s, nil
}

func (s *session) install(ctx context.Context, program string) (*kube.Stream, error) {
	binary, err := inner.Open(program)
	if err != nil {
		return nil, err
	}
	defer binary.Close()
	info, err := binary.Stat()
	if err != nil {
		return nil, err
	}
	const block = 64 << 10
	padded := io.MultiReader(binary, bytes.NewReader(make([]byte, block-info.Size()%block)))
	return s.relay(ctx, padded, "sh", "-c", fmt.Sprintf(installScript, block, info.Size()/block+1))
}

// relay starts a command that becomes an inner.Relay once it has read input, which may be nil.
func (s *session) relay(ctx context.Context, input io.Reader, argv ...string) (*kube.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, answerPatience)
	defer cancel()
	stream, err := s.client.Exec(ctx, s.pod.Name, argv...)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	var sender sync.WaitGroup
	defer sender.Wait()
	if input != nil {
		sender.Go(func() { _, _ = io.Copy(stream, input) }) // the read fails too
	}
	if _, err := io.ReadFull(stream, make([]byte, 1)); err != nil {
		stream.Close()
		return nil, cmp.Or(ctx.Err(), errors.New(cmp.Or(stream.Complaint(), "the stream broke")))
	}
	return stream, nil
}

// keep carries the link on one stream after another, until it or the Pod ends.
func (s *session) keep(ctx context.Context, stream *kube.Stream, note func(string)) {
	for s.link.Carry(stream); s.link.Err() == nil; s.link.Carry(stream) {
		broke := time.Now()
		for stream = s.redial(ctx); stream == nil; stream = s.redial(ctx) {
			if s.link.Err() != nil || !host.Sleep(ctx, min(50*time.Millisecond+time.Since(broke)/2, 3*time.Second)) {
				return
			}
		}
		note("the stream to the Pod broke, and has been resumed")
	}
}

// redial returns nil if it fails, and ends the link too if the Pod has ended.
func (s *session) redial(ctx context.Context) *kube.Stream {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	var pod kube.Pod
	if err := s.client.Get(ctx, kube.Pods, s.pod.Name, &pod); kube.Is(err, http.StatusNotFound) || err == nil && pod.Ended() {
		s.pod.Status = pod.Status
		s.link.Fail(io.EOF)
		return nil
	}
	stream, _ := s.relay(ctx, nil, inner.InitPath, inner.Relay) // the link's own end says that it was lost
	return stream
}

// close has init end. From then on pod has the last status that was seen.
func (s *session) close() {
	s.Close()
	s.keeper.Wait()
}
