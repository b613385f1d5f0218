package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// maxLinkHops is well above what any kernel follows.
const maxLinkHops = 64

// VetLinks judges the symbolic links of a tree, given as targets by path,
// against those of the tree before it. A link that already led out and is
// unchanged passes. One that only leads out because another changed does not.
func VetLinks(before, after map[string]string) error {
	was, now := newLinkSet(before), newLinkSet(after)
	for _, name := range slices.Sorted(maps.Keys(after)) {
		fault := now.fault(name)
		if old, existed := before[name]; fault == "" || (existed && old == after[name] && was.fault(name) != "") {
			continue
		}
		return &WriteBackError{Reason: WriteBackLink, Path: name, Detail: fmt.Sprintf("is a link to %.200q, which %s", after[name], fault)}
	}
	return nil
}

// linkSet resolves links as a file system that heeds case would, and as one that does not.
type linkSet struct {
	exact, folded map[string]string
	// twins holds the folded names that stand for links with different targets.
	twins map[string]bool
}

func newLinkSet(links map[string]string) linkSet {
	s := linkSet{exact: links, folded: make(map[string]string, len(links)), twins: map[string]bool{}}
	for name, target := range links {
		key := foldLinkPath(name)
		if other, taken := s.folded[key]; taken && other != target {
			s.twins[key] = true
		}
		s.folded[key] = target
	}
	return s
}

func foldLinkPath(name string) string {
	parts := strings.Split(name, "/")
	for i, part := range parts {
		parts[i] = foldFileName(part)
	}
	return strings.Join(parts, "/")
}

func (s linkSet) fault(name string) string {
	if fault := s.follow(name, false); fault != "" {
		return fault
	}
	return s.follow(name, true)
}

// follow walks a link's target one name at a time, as the kernel does.
func (s linkSet) follow(name string, fold bool) string {
	at := strings.Split(name, "/")
	target, isLink := s.exact[name], true
	var rest []string
	for hops := 0; isLink || len(rest) > 0; {
		if isLink {
			switch hops++; {
			case hops > maxLinkHops && fold:
				// A link such as README -> readme is its own target only where it cannot exist.
				return ""
			case hops > maxLinkHops:
				return "never reaches a file"
			case target == "" || strings.IndexByte(target, 0) >= 0:
				return "is not a path"
			case target[0] == '/' || target[0] == '\\' || (len(target) > 1 && target[1] == ':'):
				return "leads out of the workspace"
			}
			at, rest = at[:len(at)-1], append(strings.Split(target, "/"), rest...)
		}
		part := rest[0]
		rest, isLink = rest[1:], false
		switch {
		case part == "" || part == ".":
		case part == ".." && len(at) == 0:
			return "leads out of the workspace"
		case part == "..":
			at = at[:len(at)-1]
		case PathFault(part) != "":
			return "leads into .git or out of the workspace"
		default:
			at = append(at, part)
			key := strings.Join(at, "/")
			if len(key) > MaxWriteBackPath {
				return "is too long a path"
			}
			if !fold {
				target, isLink = s.exact[key]
			} else if key = foldLinkPath(key); s.twins[key] {
				return "passes through links whose names differ only in case"
			} else {
				target, isLink = s.folded[key]
			}
		}
	}
	return ""
}
