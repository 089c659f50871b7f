// Package setting turns flags, the environment and a YAML file into validated,
// typed settings.
//
// A setting is declared once, as a flag. The flag --log-dir may then also come
// from the variable TIERLOG_LOG_DIR, or from the key log-dir in the file that
// --config names. A flag beats the environment, which beats the file. An empty
// variable or key counts as absent, though Settings.EmptyOrigin tells of it.
// Nothing is ignored: what no command knows, or cannot parse, is an error that
// says where it came from.
package setting

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/topicpattern"
)

const (
	envPrefix = "TIERLOG_"
	fileFlag  = "config"

	exclusiveAnnotation = "tierlog.exclusive"
	sectionAnnotation   = "tierlog.section."
)

// Install adds --config to root and all its commands, and makes their errors
// for an unknown flag suggest a similar one.
func Install(root *cobra.Command) {
	root.PersistentFlags().String(fileFlag, "", "YAML `file` of settings, with flag names as keys")
	root.SetFlagErrorFunc(explainFlagError)
}

// Exclusive says that at most one of cmd's named flags may be set. One from a
// stronger source displaces the others; two from one source are an error.
func Exclusive(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		flag := cmd.Flags().Lookup(name)
		if flag.Annotations == nil {
			flag.Annotations = map[string][]string{}
		}
		flag.Annotations[exclusiveAnnotation] = append(flag.Annotations[exclusiveAnnotation], names...)
	}
}

// DeclareSection lets the file have a structured key that is no flag. See
// Settings.Section.
func DeclareSection(cmd *cobra.Command, name string) {
	if cmd.Annotations == nil {
		cmd.Annotations = map[string]string{}
	}
	cmd.Annotations[sectionAnnotation+name] = ""
}

// Settings is what Load learned besides the values of the flags.
type Settings struct {
	origins map[string]string
	// elsewhere holds the settings that only other commands have.
	elsewhere map[string]setting
	// given holds what each source says of a setting, the strongest first, even
	// if that is empty or overridden.
	given map[string][]setting
	file  *file
}

// Origin says where a flag was set, in words for a message: "--log-dir",
// "TIERLOG_LOG_DIR" or "tierlog.yaml:3: log-dir". It is empty for a default.
func (s *Settings) Origin(flag string) string { return s.origins[flag] }

// SharedOrigin is Origin for a flag that the environment or the file has set, and
// is otherwise empty. Those serve every command, so the setting may be meant for another.
func (s *Settings) SharedOrigin(flag string) string {
	if s.origins[flag] == "--"+flag {
		return ""
	}
	return s.origins[flag]
}

// EmptyOrigin says where a setting is, if the strongest source that has it leaves
// it empty or blank. The setting may be another command's.
func (s *Settings) EmptyOrigin(flag string) string {
	if given := s.given[flag]; len(given) > 0 && given[0].blank() {
		return given[0].origin
	}
	return ""
}

// Overridden is a pattern setting that lost to a stronger source.
type Overridden struct {
	Origin   string
	Patterns topicpattern.List
}

// OverriddenPatterns returns what weaker sources gave for a Regexp flag.
func (s *Settings) OverriddenPatterns(flag string) ([]Overridden, error) {
	var overridden []Overridden
	for _, given := range s.given[flag] {
		if given.origin == s.origins[flag] || given.blank() {
			continue
		}
		lost := Overridden{Origin: given.origin}
		if err := given.assign(&pflag.Flag{Value: Regexp(&lost.Patterns)}); err != nil {
			return nil, err
		}
		overridden = append(overridden, lost)
	}
	return overridden, nil
}

// OnElsewhere says where the environment or the file turned on a switch that only
// other commands have. It is empty if they did not.
func (s *Settings) OnElsewhere(flag string) (origin string) {
	if given, ok := s.elsewhere[flag]; ok {
		if on, err := parseBool(given.values[0]); on && err == nil {
			return given.origin
		}
	}
	return ""
}

// setting is a flag's value as one source gives it.
type setting struct {
	name   string
	origin string
	// values is empty for an empty variable or key.
	values []string
	// parsed says that the flag has the value already, from the command line.
	parsed bool
}

func (s setting) blank() bool { return strings.TrimSpace(strings.Join(s.values, "")) == "" }

// Load sets those of cmd's flags that its command line, already parsed, left
// out. They then count as changed. environ is in the form of os.Environ.
func Load(cmd *cobra.Command, environ []string) (*Settings, error) {
	known := newCatalog(cmd.Root())
	s := &Settings{origins: map[string]string{}, elsewhere: map[string]setting{}, given: map[string][]setting{}}

	var typed []setting
	cmd.Flags().Visit(func(f *pflag.Flag) {
		text := f.Value.String()
		if kind := f.Value.Type(); kind != "string" && kind != "regexp" {
			text = cmp.Or(text, "0") // this package's numbers print zero as nothing
		}
		typed = append(typed, setting{name: f.Name, origin: "--" + f.Name, values: []string{text}, parsed: true})
	})
	if err := s.apply(cmd, known, typed); err != nil {
		return nil, err
	}
	exported, err := fromEnvironment(known, environ)
	if err != nil {
		return nil, err
	}
	if err := s.apply(cmd, known, exported); err != nil {
		return nil, err
	}
	path, err := cmd.Flags().GetString(fileFlag)
	if err != nil || path == "" {
		return s, err
	}
	if s.file, err = readFile(path); err != nil {
		return nil, fmt.Errorf("%s %s: %w", s.origins[fileFlag], path, err)
	}
	saved, err := s.file.settings(known)
	if err != nil {
		return nil, err
	}
	return s, s.apply(cmd, known, saved)
}

// apply takes one source's settings. Sources come strongest first.
func (s *Settings) apply(cmd *cobra.Command, known catalog, source []setting) error {
	stronger := maps.Clone(s.origins)
	for _, given := range source {
		s.given[given.name] = append(s.given[given.name], given)
		if len(given.values) == 0 {
			continue
		}
		flag := cmd.Flags().Lookup(given.name)
		if flag == nil {
			if err := known.check(given); err != nil {
				return err
			}
			if _, seen := s.elsewhere[given.name]; !seen {
				s.elsewhere[given.name] = given
			}
			continue
		}
		rivals := flag.Annotations[exclusiveAnnotation]
		if stronger[given.name] != "" || slices.ContainsFunc(rivals, func(name string) bool { return stronger[name] != "" }) {
			continue
		}
		for _, rival := range rivals {
			if origin := s.origins[rival]; origin != "" {
				return fmt.Errorf("%s and %s cannot be used together", origin, given.origin)
			}
		}
		if err := given.assign(flag); err != nil {
			return err
		}
		s.origins[given.name] = given.origin
	}
	return nil
}

func (s setting) assign(flag *pflag.Flag) error {
	if s.parsed {
		return nil
	}
	if len(s.values) > 1 && !takesList(flag.Value) {
		return fmt.Errorf("%s takes one value, not a list", s.origin)
	}
	for _, text := range s.values {
		var err error
		if flag.Value.Type() == "bool" {
			err = setBool(flag.Value, text)
		} else {
			err = flag.Value.Set(text)
		}
		if err != nil {
			return invalid(s.origin, text, err)
		}
	}
	flag.Changed = true
	return nil
}

func setBool(v pflag.Value, text string) error {
	on, err := parseBool(text)
	if err != nil {
		return err
	}
	return v.Set(strconv.FormatBool(on))
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("use true or false")
}

func invalid(origin, text string, err error) error {
	return fmt.Errorf("%s: %q is not valid: %w", origin, text, err)
}

func fromEnvironment(known catalog, environ []string) ([]setting, error) {
	flagOf := map[string]string{}
	for name := range known.flags {
		flagOf[envPrefix+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))] = name
	}
	// Kubernetes gives every pod the first two kinds for a Service named tierlog or
	// tierlog-*, and install scripts and images name their release in the last.
	foreign := regexp.MustCompile(`_PORT|_SERVICE_|^` + envPrefix + `VERSION$`)
	var settings []setting
	for _, entry := range environ {
		variable, text, _ := strings.Cut(entry, "=")
		switch name := flagOf[variable]; {
		case name != "" && text == "":
			settings = append(settings, setting{name: name, origin: variable})
		case !strings.HasPrefix(variable, envPrefix), text == "":
		case name != "":
			settings = append(settings, setting{name: name, origin: variable, values: []string{text}})
		case !foreign.MatchString(variable):
			return nil, fmt.Errorf("unknown environment variable %s: %s", variable,
				Suggest(variable, slices.Collect(maps.Keys(flagOf)), "", "unset it, or name it after a flag"))
		}
	}
	return settings, nil
}
