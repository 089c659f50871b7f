package setting

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/config"
	"github.com/tierlog/tierlog/internal/topicpattern"
)

// catalog has the flags of every command by name, since one file or environment
// may serve them all. A section has a name but no flag.
type catalog map[string][]*pflag.Flag

func (c catalog) add(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if f.Annotations[cobra.FlagSetByCobraAnnotation] == nil {
			c[f.Name] = append(c[f.Name], f)
		}
	})
	for _, sub := range cmd.Commands() {
		c.add(sub)
	}
}

// check tries a setting on the commands that are not running. One must accept it.
func (c catalog) check(s setting) (first error) {
	for _, flag := range c[s.name] {
		err := s.assign(flag)
		if err == nil {
			return nil
		}
		first = cmp.Or(first, err)
	}
	return first
}

func (c catalog) readEnvironment(environ []string) (settings []setting, _ error) {
	// Kubernetes gives every pod the first two kinds for a Service named tierlog or
	// tierlog-*. Install scripts and images set the last.
	foreign := regexp.MustCompile(`_PORT|_SERVICE_|^TIERLOG_VERSION$`)
	for _, e := range config.Environment(environ) {
		values, _ := e.Values() // a variable is always plain text
		if c[e.Name] != nil {
			settings = append(settings, setting{e.Name, e.Origin, values})
		} else if len(values) > 0 && !foreign.MatchString(e.Origin) {
			var variables []string
			for name, flags := range c {
				if flags != nil {
					variables = append(variables, "TIERLOG_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_")))
				}
			}
			return nil, fmt.Errorf("unknown environment variable %s: %s", e.Origin, Suggest(e.Origin, variables, "", "unset it, or name it after a flag"))
		}
	}
	return settings, nil
}

// readFile returns the file's settings and its sections. origin says what named it.
func (c catalog) readFile(origin, path string) (settings []setting, sections []config.Entry, _ error) {
	entries, err := config.ReadFile(path)
	if errors.Is(err, config.ErrYAMLTag) {
		err = fmt.Errorf("%w. For topics, %w", err, topicpattern.ErrNegated)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s %w", origin, err)
	}
	for _, e := range entries {
		switch flags, known := c[e.Name]; {
		case e.Name == fileFlag:
			return nil, nil, fmt.Errorf("%s: one file cannot include another", e.Origin)
		case !known:
			advice := Suggest(e.Name, slices.Collect(maps.Keys(c)), "", "the keys are the names of flags")
			return nil, nil, fmt.Errorf("%sunknown key %q: %s", strings.TrimSuffix(e.Origin, e.Name), e.Name, advice)
		case flags == nil:
			sections = append(sections, e)
			continue
		}
		values, err := e.Values()
		if err != nil {
			return nil, nil, err
		}
		settings = append(settings, setting{e.Name, e.Origin, values})
	}
	return settings, sections, nil
}
