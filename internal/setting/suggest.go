package setting

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Suggest returns advice for an unknown name: the nearest candidate, written with
// prefix, or the fallback if none is near. There must be a candidate.
func Suggest(typed string, candidates []string, prefix, fallback string) string {
	const mostEdits = 2
	typed = strings.ToLower(typed)
	edits := func(candidate string) int {
		candidate = strings.ToLower(candidate)
		switch {
		// An abbreviation is near. One short word of a long name is not.
		case strings.HasPrefix(candidate, typed), strings.Contains(candidate, typed) && 3*len(typed) >= len(candidate):
			return min(1, len(candidate)-len(typed))
		case strings.HasPrefix(typed, candidate):
			return min(mostEdits, len(typed)-len(candidate))
		}
		return editDistance(typed, candidate)
	}
	nearest := slices.MinFunc(candidates, func(a, b string) int {
		return cmp.Or(cmp.Compare(edits(a), edits(b)), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	})
	if edits(nearest) > min(mostEdits, len(typed)/2) {
		return fallback
	}
	return "did you mean " + prefix + nearest + "?"
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

func explainFlagError(cmd *cobra.Command, err error) error {
	if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		cause := bad.Unwrap()
		if bad.GetFlag().Value.Type() == "bool" {
			cause = errors.New("use true or false")
		}
		return invalid("--"+bad.GetFlag().Name, bad.GetValue(), cause)
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	dashes, name := "--", unknown.GetSpecifiedName()
	if short := unknown.GetSpecifiedShortnames(); short != "" {
		dashes = "-"
		name, _, _ = strings.Cut(short, "=")
	}
	return fmt.Errorf("unknown flag %s%s for %q: %s", dashes, name, cmd.CommandPath(), Suggest(name, names, "--", "see --help"))
}
