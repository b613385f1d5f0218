package workspace

import "strings"

// anyFolders, as one part of a pattern, matches any number of a path's names.
const anyFolders = "**"

// splitPattern cuts a .gitignore pattern into one part for each name of a path.
func splitPattern(pattern string) []string {
	parts := strings.Split(pattern, "/")
	for i, part := range parts {
		if len(part) > 2 && strings.Trim(part, "*") == "" {
			parts[i] = anyFolders
		}
	}
	if parts[len(parts)-1] == anyFolders {
		parts = append(parts, "*") // what is in the folder, not the folder
	}
	return parts
}

// matchPath matches a path's names against a pattern's parts as git does.
func matchPath(parts, names []string) bool {
	return matchStars(len(parts), len(names),
		func(p int) bool { return parts[p] == anyFolders },
		func(p, n int) (int, bool) { return 1, matchName(parts[p], names[n]) })
}

// matchName matches one name. Like git, it compares bytes, not characters.
func matchName(part, name string) bool {
	return matchStars(len(part), len(name),
		func(p int) bool { return part[p] == '*' },
		func(p, n int) (int, bool) { return matchByte(part[p:], name[n]) })
}

// matchStars matches a subject against a pattern, given their lengths. A star takes any number of the
// subject's items; one says whether the pattern at p takes item n, and how much of the pattern that uses.
// Only the latest star is ever tried again, so no pattern costs more than the product of the lengths.
func matchStars(pattern, subject int, isStar func(p int) bool, one func(p, n int) (used int, ok bool)) bool {
	afterStar, starEnd := -1, 0
	for p, n := 0, 0; p < pattern || n < subject; {
		if p < pattern && isStar(p) {
			p++
			afterStar, starEnd = p, n
			continue
		}
		if p < pattern && n < subject {
			if used, ok := one(p, n); ok {
				p, n = p+used, n+1
				continue
			}
		}
		if afterStar < 0 || starEnd == subject {
			return false
		}
		starEnd++
		p, n = afterStar, starEnd
	}
	return true
}

// matchByte matches b against the first element of a pattern, and returns that element's length.
func matchByte(pattern string, b byte) (used int, ok bool) {
	switch pattern[0] {
	case '?':
		return 1, true
	case '[':
		return matchSet(pattern, b)
	}
	want, rest := cutLiteral(pattern)
	return len(pattern) - len(rest), pattern != `\` && want == b
}

// cutLiteral takes one byte, which may be escaped, off a pattern that is not empty.
func cutLiteral(pattern string) (b byte, rest string) {
	if pattern[0] == '\\' && len(pattern) > 1 {
		return pattern[1], pattern[2:]
	}
	return pattern[0], pattern[1:]
}

// matchSet matches b against the bracket expression that opens a pattern. A malformed one matches nothing.
func matchSet(pattern string, b byte) (used int, ok bool) {
	rest := pattern[1:]
	negated := rest != "" && (rest[0] == '!' || rest[0] == '^')
	if negated {
		rest = rest[1:]
	}
	for first := true; rest != ""; first = false {
		if rest[0] == ']' && !first {
			return len(pattern) - len(rest) + 1, ok != negated
		}
		if class, after, found := cutClass(rest); found {
			ranges := classRanges(class)
			if ranges == "" {
				break
			}
			for i := 0; i < len(ranges); i += 2 {
				ok = ok || (ranges[i] <= b && b <= ranges[i+1])
			}
			rest = after
			continue
		}
		var low byte
		low, rest = cutLiteral(rest)
		high := low
		if len(rest) > 1 && rest[0] == '-' && rest[1] != ']' {
			high, rest = cutLiteral(rest[1:])
		}
		ok = ok || b == low || (low <= b && b <= high)
	}
	return 0, false
}

// cutClass takes a class such as [:digit:] off the inside of a bracket expression.
func cutClass(set string) (class, rest string, found bool) {
	if set, found = strings.CutPrefix(set, "[:"); !found {
		return "", "", false
	}
	class, rest, closed := strings.Cut(set, "]")
	class, found = strings.CutSuffix(class, ":")
	return class, rest, closed && found
}

// classRanges returns the first and last byte of each range of a class, or "" if there is no such class.
func classRanges(class string) string {
	return map[string]string{
		"alnum": "09AZaz", "alpha": "AZaz", "blank": "\t\t  ", "cntrl": "\x00\x1f\x7f\x7f", "digit": "09", "graph": "!~",
		"lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "\t\n\r\r  ", "upper": "AZ", "xdigit": "09AFaf",
	}[class]
}
