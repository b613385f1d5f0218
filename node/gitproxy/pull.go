package gitproxy

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/cloopd/cloopd/node/gitproxy/github"
	"github.com/cloopd/cloopd/policy"
)

// pullRequestPath, below a repository, is cloopd's own. It takes no arguments: all comes from the run's request.
const pullRequestPath = "/cloopd/pull-request"

// forgeAPI is the API of one repository.
type forgeAPI struct {
	github.Client
	// gitLab has its own words for what GitHub and Gitea share.
	gitLab        bool
	defaultBranch string
}

// proposal is a pull request or a merge request.
type proposal struct {
	HTMLURL      string `json:"html_url"`
	WebURL       string `json:"web_url"`
	SourceBranch string `json:"source_branch"`
	Head         struct {
		Ref  string
		Repo struct {
			FullName string `json:"full_name"`
		}
	}
}

// pullRequest opens one for the run's own branch, or finds that it is open, and answers with its URL.
func (c *call) pullRequest() error {
	run := c.loan.Run()
	head := policy.BranchPrefix + run.ID
	c.decision.Action, c.decision.Detail = "git.pull_request", head
	if repo, _ := policy.ParseRepo(run.Spec.Workspace.Repo); !run.Spec.PullRequest || repo != c.repo {
		return policy.Refuse(policy.Forbidden, "the run did not ask for a pull request on %s", c.repo).Hint("cloopd run --pr")
	}
	s, err := c.judge([]policy.RefUpdate{{Ref: "refs/heads/" + head}})
	if err == nil {
		err = c.signIn(s, map[string]string{"contents": "read", "pull_requests": "write"})
	}
	if err != nil {
		return err
	}
	api, err := c.findAPI()
	if err != nil {
		return err
	}
	base, err := c.baseBranch(api, strings.TrimPrefix(run.Spec.Workspace.Ref, "refs/heads/"))
	if err != nil {
		return err
	}
	c.decision.Detail += " into " + base
	if err := c.commit(); err != nil {
		return err
	}
	made, err := c.propose(api, head, base)
	if err != nil {
		return err
	}
	fmt.Fprint(c.w, c.tame()(cmp.Or(made.HTMLURL, made.WebURL)))
	return nil
}

// findAPI asks a forge of the kind git whether it is a Gitea, a GitLab or a GitHub.
func (c *call) findAPI() (*forgeAPI, error) {
	client := func(root, authorization string) github.Client {
		return github.Client{Transport: c.transport, Root: root, Authorization: authorization}
	}
	bearer, site := "Bearer "+c.password, "https://"+c.repo.Host
	apis := []*forgeAPI{{Client: client(github.APIRoot(c.repo.Host)+"/repos/"+c.repo.Path, bearer)}}
	if c.secret.Secret.Kind == policy.SecretGit && c.repo.Host != policy.GitHubHost {
		apis = append([]*forgeAPI{
			{Client: client(site+"/api/v1/repos/"+c.repo.Path, c.basicAuth())},
			{Client: client(site+"/api/v4/projects/"+url.PathEscape(c.repo.Path), bearer), gitLab: true},
		}, apis...)
	}
	var cause error
	for _, api := range apis {
		var repo struct {
			DefaultBranch string `json:"default_branch"`
		}
		_, err := api.Call(c.ctx, http.MethodGet, "", nil, &repo)
		if api.defaultBranch = repo.DefaultBranch; err == nil && repo.DefaultBranch != "" {
			return api, nil
		}
		if cause == nil || github.Status(cause) == http.StatusNotFound {
			cause = err
		}
	}
	return nil, policy.Refuse(policy.Unavailable, "no API of GitHub, Gitea or GitLab shows %s to secret %s: %v", c.repo, c.secret.Name, cause)
}

// baseBranch returns ref if that is a branch, and otherwise the default one.
func (c *call) baseBranch(api *forgeAPI, ref string) (string, error) {
	if ref == "" {
		return api.defaultBranch, nil
	}
	path := "/branches/" + url.PathEscape(ref)
	if api.gitLab {
		path = "/repository" + path
	}
	_, err := api.Call(c.ctx, http.MethodGet, path, nil, nil)
	if github.Status(err) == http.StatusNotFound {
		return api.defaultBranch, nil
	}
	return ref, err
}

func (c *call) propose(api *forgeAPI, head, base string) (*proposal, error) {
	run := c.loan.Run()
	command := []rune(c.tame()(strings.Join(run.Spec.Argv, " ")))
	title := "cloopd: " + string(command[:min(len(command), 100)])
	// Indented, so that the forge reads no mention or quick action in it.
	text := fmt.Sprintf("The changes of cloopd run %s, which ran:\n\n    %s\n", run.ID, string(command))
	owner, _, _ := strings.Cut(c.repo.Path, "/")
	path, open := "/pulls", "?state=open&head="+url.QueryEscape(owner+":"+head)+"&"
	fields := map[string]string{"title": title, "body": text, "head": head, "base": base}
	if api.gitLab {
		path, open = "/merge_requests", "?state=opened&source_branch="+url.QueryEscape(head)+"&"
		fields = map[string]string{"title": title, "description": text, "source_branch": head, "target_branch": base}
	}
	made := new(proposal)
	_, err := api.Call(c.ctx, http.MethodPost, path, fields, made)
	if status := github.Status(err); status == http.StatusConflict || status == http.StatusUnprocessableEntity {
		// An earlier attempt, or an earlier try of this one, may have opened it.
		earlier, _ := github.Find(c.ctx, api.Client, path+open, func(p *proposal) bool {
			return p.SourceBranch == head || p.Head.Ref == head && strings.EqualFold(p.Head.Repo.FullName, c.repo.Path)
		})
		if earlier != nil {
			return earlier, nil
		}
	}
	return made, err
}
