package container

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/drivers/internal/cosign"
	"github.com/cloopd/cloopd/drivers/internal/inner"
	"github.com/cloopd/cloopd/policy"
)

// plan is all that the shim needs to make one box.
type plan struct {
	Job    drivers.Job
	Image  policy.Image
	Engine engine
	// Cosign is set if the job's policy has a key.
	Cosign cosign.Program
	State  state
	// Container lacks only its image.
	Container container
	// Cache is its path in the box, or empty. Env wins over the image's.
	Cache   string
	Env     []string
	Mounted map[string]inner.FileID
	// Verified says that the runtime's claims were borne out, and HostKernel that the box's processes are the host's.
	Verified, HostKernel bool
}

// borrows reports whether the box can write a folder that outlasts it and is not the node's.
func (p *plan) borrows() bool {
	return p.Job.User != nil || slices.ContainsFunc(p.Job.Folders, func(f policy.HostFolder) bool { return !f.ReadOnly })
}

// recordFile, in an attempt's folder, holds the engine that may have a container for it.
const recordFile = "container.json"

// Prepare implements drivers.Driver.
func (d *Driver) Prepare(job drivers.Job) (any, error) {
	found := d.found.Load()
	p, err := d.plan(found, job)
	if err != nil {
		return nil, err
	}
	if err := p.layOut(outermost(d.config.Hide)); err != nil {
		return nil, err
	}
	if _, err := p.Container.argv(); err != nil {
		return nil, err
	}
	// A proxy's address may hold a password, and removing a container needs none.
	record, _ := json.Marshal(engine{p.Engine.Path, slices.DeleteFunc(slices.Clone(p.Engine.Env), isProxy)})
	return p, os.WriteFile(filepath.Join(job.Dir, recordFile), record, 0o600)
}

// plan refuses what cannot be honoured, and settles all but the box's files.
func (d *Driver) plan(found *findings, job drivers.Job) (p *plan, err error) {
	switch {
	case found.Pending || found.Unavailable != "":
		return nil, errors.New(cmp.Or(found.Unavailable, "the engine has not been looked at yet"))
	case found.Isolation.Verdict == policy.Contradicted:
		return nil, fmt.Errorf("the runtime %s is not what its name says: %s", d.config.Runtime, found.Isolation.Evidence)
	case job.User != nil && !found.hostKernel:
		return nil, errors.New("a runtime with a kernel of its own cannot have a bind workspace; use --workspace checkout")
	case job.Image == "":
		return nil, errors.New("a container needs an image; name one with --image")
	}
	if err := cmp.Or(job.Unhonoured(d.outlook.With(found.Unenforced)), job.Images.Permit(job.Image)); err != nil {
		return nil, err
	}
	p = &plan{
		Job: job, Engine: found.engine, State: d.state(), Container: found.base,
		Verified: found.Isolation.Verdict == policy.Verified, HostKernel: found.hostKernel, Mounted: map[string]inner.FileID{},
		Env: drivers.BoxIdentity(),
	}
	if p.Image, err = policy.ParseImage(job.Image); err != nil {
		return nil, err
	}
	if job.Images.Key != "" {
		program, ok := findProgram("cosign", d.config.Env)
		if p.Cosign = cosign.Program(program); !ok {
			return nil, cosign.ErrMissing
		}
	}
	if len(job.GPUs) > 0 {
		p.Env = append(p.Env, drivers.GPUEnv(job.GPUs)...)
	}
	c := &p.Container
	c.Dir, c.Limits, c.User = job.Dir, job.Limits, *cmp.Or(job.User, &c.User)
	if own := os.Geteuid(); own != 0 {
		if c.User.UID != own {
			return nil, fmt.Errorf("a node that runs as uid %d cannot write a bind workspace as uid %d; use --workspace checkout, a node of your own, or one that runs as root", own, c.User.UID)
		}
		c.User = found.base.User
	}
	_, err = c.userArgs()
	return p, err
}
