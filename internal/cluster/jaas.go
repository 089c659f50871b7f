package cluster

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
)

// jaas is the entry of a login module, from sasl.jaas.config.
type jaas struct {
	options []jaasOption
	// malformed says that some option could not be read, or that the entry is cut short.
	malformed bool
}

type jaasOption struct{ name, value string }

func parseJAAS(entry string) (login jaas) {
	option := regexp.MustCompile(`([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([\w$.-]+)(?:[\s;]|$))`)
	escape := regexp.MustCompile(`\\(.)`)
	for _, m := range option.FindAllStringSubmatch(entry, -1) {
		login.options = append(login.options, jaasOption{m[1], escape.ReplaceAllString(cmp.Or(m[2], m[3], m[4]), "$1")})
	}
	login.malformed = entry != "" && !strings.HasSuffix(entry, ";") || strings.Contains(option.ReplaceAllString(entry, ""), "=")
	return login
}

// check refuses a malformed entry. It is for mechanisms with optional settings, where one that was skipped could change the user.
func (j jaas) check() error {
	if j.malformed {
		return errors.New(`sasl.jaas.config must have each value in straight quotes and end in a semicolon, on one line or on lines that end in \`)
	}
	return nil
}

// get returns the last option of that name in any letter case, or "".
func (j jaas) get(name string) (value string) {
	for _, option := range j.options {
		if strings.EqualFold(option.name, name) {
			value = option.value
		}
	}
	return value
}

// withPrefix returns the options whose names begin with prefix, by the rest of the name as it was written.
func (j jaas) withPrefix(prefix string) map[string]string {
	found := map[string]string{}
	for _, option := range j.options {
		if len(option.name) >= len(prefix) && strings.EqualFold(option.name[:len(prefix)], prefix) {
			found[option.name[len(prefix):]] = option.value
		}
	}
	return found
}
