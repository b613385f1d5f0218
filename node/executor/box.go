package executor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cloopd/cloopd/drivers"
	"github.com/cloopd/cloopd/policy"
)

// equip applies this node's own config, whatever the mesh asks of it, and gives the job what the
// run has been granted here. It returns the driver of the attempt's executor.
func (a *attempt) equip(ctx context.Context, job *drivers.Job) (drivers.Driver, error) {
	r, facts := a.record.Run, a.mesh.Facts()
	executor, driver, err := a.offers.ready(ctx, a.mesh, r.Latest().Executor)
	if err != nil {
		return nil, err
	}
	if why := executor.Refuses(r); why != "" {
		return nil, policy.Refuse(policy.Forbidden, "%s/%s cannot take the run: %s", a.mesh.Name, executor.Name, why)
	}
	// The leader has seen to the rest, but an offline run meets only this.
	if roster := a.mesh.Roster(); r.Spec.Offline && roster.Node(a.mesh.Self) != nil {
		if why := new(r.Applicant()).Barred(roster.Node(a.mesh.Self), executor.Name, roster.Links, nil); why != "" {
			return nil, policy.Refuse(policy.Forbidden, "%s/%s cannot take the run: %s", a.mesh.Name, executor.Name, why)
		}
	}
	if r.Spec.Workspace.Kind == policy.WorkspaceBind && (r.Caller.Node != a.mesh.Self || r.Caller.Login != nil) {
		return nil, policy.Refuse(policy.Forbidden, "%s binds folders only for its own users", a.mesh.Name)
	}
	job.Limits, _ = r.Limits().Under(policy.Bound{Ceiling: executor.Ceiling})
	job.Image, job.Setup, job.Images = r.Spec.Image, r.Spec.Setup, a.mesh.Roster().Settings.Images
	if job.Egress, err = a.packets(&executor); err != nil {
		return nil, err
	}
	if job.Mounts = r.Spec.Mounts; job.Image == "" {
		job.Image = executor.Image
	}
	if executor.Driver == policy.DriverKubernetes {
		job.GPUs = make([]policy.GPU, r.Spec.GPUs) // the cluster chooses them
	} else if terms := r.Latest().Terms; terms != nil {
		job.GPUs = slices.DeleteFunc(slices.Clone(facts.GPUs), func(gpu policy.GPU) bool { return !slices.Contains(terms.GPUs, gpu.ID) })
	}
	if len(job.GPUs) != r.Spec.GPUs {
		return nil, policy.Refuse(policy.Conflict, "%s no longer has the GPUs that the run was given", a.mesh.Name)
	}
	for _, g := range r.Project.Grants {
		if g.Node == a.mesh.Self {
			if err := a.lend(job, g, facts.Lendable); err != nil {
				return nil, err
			}
		}
	}
	return driver, nil
}

func (a *attempt) lend(job *drivers.Job, g policy.Grant, allowed policy.Lendable) (err error) {
	if g.Folder != nil {
		// A link below an allowed folder must not lead out of it.
		folder := *g.Folder
		if folder.Source, err = filepath.EvalSymlinks(folder.Source); err != nil {
			return policy.Refuse(policy.Conflict, "the granted folder %s: %v", g.Name, err)
		}
		g.Folder = &folder
	}
	if err := allowed.Permit(a.mesh.Name, &g); err != nil {
		return err
	}
	switch {
	case g.Folder != nil:
		job.Folders = append(job.Folders, *g.Folder)
	case g.Device != nil:
		job.Devices = append(job.Devices, *g.Device)
	case g.Interface != nil:
		job.Interfaces = append(job.Interfaces, *g.Interface)
	}
	return nil
}

// checkSandboxFile refuses a repository whose description of its box nobody has read, since it may ask for more isolation.
func (a *attempt) checkSandboxFile(workspace string) error {
	if kind := a.spec.Workspace.Kind; a.spec.SandboxFile != "" || kind != policy.WorkspaceCheckout && kind != policy.WorkspaceGit {
		return nil
	}
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	if _, err := root.Lstat(policy.SandboxFilePath); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errors.New("the repository has a " + policy.SandboxFilePath + " that was not read for this run; give a copy with --sandbox-file PATH, or pass over it with --sandbox-file none")
}
