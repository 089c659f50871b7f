package setting

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/topicpattern"
)

// value is a flag that parses into *target, whose content at first is the default.
type value[T comparable] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
	format func(T) string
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
	return v.format(*v.target)
}

// Int is a whole number from least to most. Unlike pflag's, it reads 010 as ten.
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
	return value[T]{target, "int", parse, func(n T) string { return strconv.FormatInt(int64(n), 10) }}
}

// Size is a number of bytes, such as 4096, 1GiB or "500 MB". KB, MB and GB are
// powers of 1000, and KiB, MiB and GiB of 1024.
func Size(target *int64) pflag.Value {
	return value[int64]{target, "size", parseSize, func(n int64) string {
		return strings.ReplaceAll(strings.Replace(humanize.IBytes(uint64(n)), ".0 ", "", 1), " ", "")
	}}
}

func parseSize(text string) (int64, error) {
	// The library drops commas, and so would read 1,5GB as 15GB.
	if strings.Contains(text, ",") {
		return 0, errors.New("a comma is ambiguous: write it like 1500MB or 1.5GB")
	}
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64 {
		return 0, errors.New("use a size such as 4096, 500MB or 1GiB")
	}
	return int64(n), nil
}

// Regexp is regular expressions for whole topic names. The flag may be repeated,
// and be a list in the file: each adds to the target.
func Regexp(target *topicpattern.List) pflag.Value { return patterns{target} }

type patterns struct{ *topicpattern.List }

func (patterns) Type() string            { return "regexp" }
func (p patterns) Set(text string) error { return p.Add(text) }

// takesList says whether each Set adds to the value.
func takesList(v pflag.Value) bool {
	switch v.(type) {
	case pflag.SliceValue, patterns:
		return true
	}
	return false
}

// Enum is one of the choices, typed in any letter case and with "-" or "_".
// The target gets the choice's own spelling.
func Enum(target *string, choices ...string) pflag.Value {
	parse := func(text string) (string, error) {
		for _, choice := range choices {
			if strings.EqualFold(strings.ReplaceAll(text, "-", "_"), strings.ReplaceAll(choice, "-", "_")) {
				return choice, nil
			}
		}
		return "", fmt.Errorf("use %s", strings.Join(choices, " or "))
	}
	return value[string]{target, "string", parse, func(choice string) string { return choice }}
}
