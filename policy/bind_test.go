package policy

import (
	"strings"
	"testing"
)

func TestCheckBind(t *testing.T) {
	for want, dirs := range map[string][]string{
		"":         {"/home/ana/src", "/Users/ana/src", "/root/src", "/data", "/srv/node2", "/tmp/x", "/private/var/folders/x/y", "/var/home/ana/src", "/etcetera"},
		"system":   {"/", "/etc", "/usr/local/src", "/var/lib/docker", "/proc/1", "/run/user/1", "/tmp", "/home", "/private/etc", "/System/x"},
		"home":     {"/root", "/home/ana", "/Users/ana", "/nfs/people/bo", "/nfs"},
		"overlaps": {"/srv/node", "/srv/node/data", "/srv/node/data/logs", "/srv/NODE"},
		"absolute": {"", "src", "/data/../etc", "/data/"},
	} {
		for _, dir := range dirs {
			err := CheckBind(dir, []string{"/srv/node/data"}, []string{"/nfs/people/bo"})
			if (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
				t.Errorf("%q: got %v, want %q", dir, err, want)
			}
		}
	}
}

func TestFolderModeUsesOneClass(t *testing.T) {
	m := FolderMode{UID: 1, GID: 2, Perm: 0o571}
	if m.Allows(1, []int{2}, 2) || !m.Allows(3, []int{2}, 7) || m.Allows(3, nil, 2) || !m.Allows(3, nil, 1) || !m.Allows(0, nil, 7) {
		t.Error("the owner's, the group's and the others' bits are mixed up")
	}
}
