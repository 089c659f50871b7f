// Package setting binds the command's flags to the environment and the YAML file,
// which package config parses.
//
// A setting is declared once, as a flag. The flag --log-dir may then also come
// from the variable TIERLOG_LOG_DIR, or from the key log-dir in the file that
// --config names. A flag overrides the environment, which overrides the file. An
// empty variable or key counts as absent, though Settings.EmptyOrigin reports it.
// A setting that no command knows, or can parse, is an error that names its source.
package setting

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/config"
	"github.com/tierlog/tierlog/internal/topicpattern"
)

const (
	fileFlag            = "config"
	exclusiveAnnotation = "tierlog.exclusive"
)

// Install adds --config to root and all its commands, and makes their errors
// for an unknown flag suggest a similar one.
func Install(root *cobra.Command) {
	root.PersistentFlags().String(fileFlag, "", "YAML `file` of settings, with flag names as keys")
	root.SetFlagErrorFunc(explainFlagError)
}

// Exclusive allows at most one of cmd's named flags to be set. Two from the same
// source are an error; otherwise the source with the higher precedence wins.
// A flag can be in only one such group.
func Exclusive(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cmd.Flags().Lookup(name).Annotations = map[string][]string{exclusiveAnnotation: names}
	}
}

// Settings records where the flags got their values, and has the file's sections.
type Settings struct {
	origins map[string]string
	// given has every source's value for a setting, in order of precedence, even
	// if it is empty or overridden.
	given    map[string][]setting
	sections []config.Entry
	// fileText is what the file at filePath held when it was loaded. A pipe has neither.
	filePath string
	fileText []byte
}

// CheckFileUnchanged fails if the config file no longer holds what was loaded.
func (s *Settings) CheckFileUnchanged() error {
	if s.filePath == "" {
		return nil
	}
	text, err := os.ReadFile(s.filePath)
	if err == nil && !bytes.Equal(text, s.fileText) {
		return fmt.Errorf("%s has changed since it was read", s.filePath)
	}
	return err
}

// Section decodes a section that Load was given, as config.Entry.Decode does. It
// does nothing if the key is absent.
func (s *Settings) Section(name string, into any) error {
	for _, section := range s.sections {
		if section.Name == name {
			return section.Decode(into)
		}
	}
	return nil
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

// EmptyOrigin says where a setting is given, if the source with the highest
// precedence leaves it empty or blank. The setting may be another command's.
func (s *Settings) EmptyOrigin(flag string) string {
	if given := s.given[flag]; len(given) > 0 && given[0].blank() {
		return given[0].origin
	}
	return ""
}

// Overridden is a topics or exclude setting that one of higher precedence replaced.
type Overridden struct {
	// Origin says where it was set, and By says where its replacement was.
	Origin, By string
	// One of Include and Exclude is empty.
	Include, Exclude topicpattern.List
}

// OverriddenPatterns returns the overridden values of --topics, and then of --exclude.
func (s *Settings) OverriddenPatterns() (overridden []Overridden, _ error) {
	for _, given := range slices.Concat(s.given["topics"], s.given["exclude"]) {
		lost := Overridden{Origin: given.origin, By: s.origins[given.name]}
		if lost.Origin == lost.By || given.blank() {
			continue
		}
		patterns := &lost.Include
		if given.name == "exclude" {
			patterns = &lost.Exclude
		}
		if err := given.assign(&pflag.Flag{Value: Regexp(patterns)}); err != nil {
			return nil, err
		}
		overridden = append(overridden, lost)
	}
	return overridden, nil
}

// OnElsewhere says where the environment or the file turned on a boolean flag that
// only other commands have. It is empty if they did not.
func (s *Settings) OnElsewhere(flag string) (origin string) {
	for _, given := range s.given[flag] {
		if len(given.values) > 0 && s.origins[flag] == "" {
			if on, _ := config.ParseBool(strings.TrimSpace(given.values[0])); on {
				return given.origin
			}
			break
		}
	}
	return ""
}

// setting is a flag's value as one source gives it.
type setting struct {
	name, origin string
	values       []string // none for an empty variable or key
}

func (s setting) blank() bool { return strings.TrimSpace(strings.Join(s.values, "")) == "" }

// Load fills in the flags that cmd's parsed command line left out, and marks them
// as changed. environ has the form of os.Environ. sectionNames are the file's structured
// keys, which are not flags.
func Load(cmd *cobra.Command, environ []string, sectionNames ...string) (*Settings, error) {
	known := catalog{}
	for _, name := range sectionNames {
		known[name] = nil
	}
	known.add(cmd.Root())
	s := &Settings{origins: map[string]string{}, given: map[string][]setting{}}

	var typed []setting
	cmd.Flags().Visit(func(f *pflag.Flag) {
		text := f.Value.String()
		if kind := f.Value.Type(); kind != "string" && kind != "regexp" {
			text = cmp.Or(text, "0") // this package's numbers print zero as nothing
		}
		typed = append(typed, setting{f.Name, "--" + f.Name, []string{text}})
	})
	if err := s.apply(cmd, known, typed); err != nil {
		return nil, err
	}
	exported, err := known.readEnvironment(environ)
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
	saved, sections, err := known.readFile(s.origins[fileFlag], path)
	if err != nil {
		return nil, err
	}
	s.sections = sections
	if info, statErr := os.Stat(path); statErr == nil && info.Mode().IsRegular() {
		s.filePath = path
		s.fileText, err = os.ReadFile(path)
	}
	return s, cmp.Or(err, s.apply(cmd, known, saved))
}

// apply takes one source's settings. Sources come in order of precedence.
func (s *Settings) apply(cmd *cobra.Command, known catalog, source []setting) error {
	earlier := maps.Clone(s.origins)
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
			continue
		}
		exclusive := flag.Annotations[exclusiveAnnotation]
		if earlier[given.name] != "" || slices.ContainsFunc(exclusive, func(name string) bool { return earlier[name] != "" }) {
			continue
		}
		for _, other := range exclusive {
			if origin := s.origins[other]; origin != "" {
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
	if s.origin == "--"+s.name { // cobra has already parsed it
		return nil
	}
	if len(s.values) > 1 && !takesList(flag.Value) {
		return fmt.Errorf("%s takes one value, not a list", s.origin)
	}
	for _, text := range s.values {
		if err := set(flag.Value, text); err != nil {
			return invalid(s.origin, text, err)
		}
	}
	flag.Changed = true
	return nil
}

func set(v pflag.Value, text string) error {
	if v.Type() != "bool" {
		return v.Set(text)
	}
	on, err := config.ParseBool(strings.TrimSpace(text))
	if err != nil {
		return err
	}
	return v.Set(strconv.FormatBool(on))
}

func invalid(origin, text string, err error) error {
	return fmt.Errorf("%s: %q is not valid: %w", origin, text, err)
}
