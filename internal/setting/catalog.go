package setting

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// catalog is every setting of every command, since one file or one environment
// may serve them all.
type catalog struct {
	flags    map[string][]*pflag.Flag
	sections map[string]bool
}

func newCatalog(root *cobra.Command) catalog {
	c := catalog{flags: map[string][]*pflag.Flag{}, sections: map[string]bool{}}
	c.add(root)
	return c
}

func (c catalog) add(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if f.Annotations[cobra.FlagSetByCobraAnnotation] == nil {
			c.flags[f.Name] = append(c.flags[f.Name], f)
		}
	})
	for key := range cmd.Annotations {
		if name, ok := strings.CutPrefix(key, sectionAnnotation); ok {
			c.sections[name] = true
		}
	}
	for _, sub := range cmd.Commands() {
		c.add(sub)
	}
}

// check tries a setting on the commands that are not running. One must accept it.
func (c catalog) check(s setting) error {
	var first error
	for _, flag := range c.flags[s.name] {
		err := s.assign(flag)
		if err == nil {
			return nil
		}
		first = cmp.Or(first, err)
	}
	return first
}
