package setting

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/config"
	"github.com/tierlog/tierlog/internal/topicpattern"
)

// value is a flag that parses into *target. The initial *target is the default.
type value[T comparable] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
	format func(T) string // fmt.Sprint if nil
	// choices are the words that a shell offers.
	choices []string
}

func (v value[T]) Type() string { return v.kind }

func (v value[T]) Set(text string) error {
	parsed, err := v.parse(strings.TrimSpace(text))
	if err == nil {
		*v.target = parsed
	}
	return err
}

// String is empty for the zero value, so that help shows no default for it.
func (v value[T]) String() string {
	var zero T
	if *v.target == zero {
		return ""
	}
	if v.format == nil {
		return fmt.Sprint(*v.target)
	}
	return v.format(*v.target)
}

// Int is a whole number in [least, most]. Unlike pflag's, it reads 010 as ten.
func Int[T int | int32 | int64](target *T, least, most T) pflag.Value {
	parse := func(text string) (T, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		switch {
		case err == nil && int64(least) <= n && n <= int64(most):
			return T(n), nil
		case most >= math.MaxInt32 && n <= int64(most):
			return 0, fmt.Errorf("use a whole number, %d or more", least)
		}
		return 0, fmt.Errorf("use a whole number from %d to %d", least, most)
	}
	return value[T]{target: target, kind: "int", parse: parse}
}

// Size is a number of bytes, as config.ParseSize reads it.
func Size(target *int64) pflag.Value {
	return value[int64]{target: target, kind: "size", parse: config.ParseSize, format: func(n int64) string {
		return strings.ReplaceAll(strings.Replace(humanize.IBytes(uint64(n)), ".0 ", "", 1), " ", "")
	}}
}

// Duration is a length of time, as config.ParseDuration reads it.
func Duration(target *time.Duration) pflag.Value {
	return value[time.Duration]{target: target, kind: "duration", parse: config.ParseDuration}
}

// Regexp is regular expressions for whole topic names. The flag may be repeated,
// and be a list in the file: each adds to the target.
func Regexp(target *topicpattern.List) pflag.Value { return patterns{target} }

type patterns struct{ *topicpattern.List }

func (patterns) Type() string            { return "regexp" }
func (p patterns) Set(text string) error { return p.Add(text) }

// takesList reports whether each Set adds to the value.
func takesList(v pflag.Value) bool {
	switch v.(type) {
	case pflag.SliceValue, patterns:
		return true
	}
	return false
}

// Enum is one of the choices, as config.ParseChoice reads it.
func Enum(target *string, choices ...string) pflag.Value {
	parse := func(text string) (string, error) { return config.ParseChoice(text, choices...) }
	return value[string]{target: target, kind: "string", parse: parse, choices: choices}
}
