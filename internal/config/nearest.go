package config

import (
	"cmp"
	"slices"
	"strings"
)

// Nearest returns the candidate that typed most likely meant. One that holds
// all of typed comes first, so that "endpoint" finds "s3-endpoint".
func Nearest(typed string, candidates []string) string {
	typed = strings.ToLower(typed)
	cost := func(candidate string) int {
		candidate = strings.ToLower(candidate)
		if strings.Contains(candidate, typed) {
			return min(1, len(candidate)-len(typed))
		}
		return editDistance(typed, candidate)
	}
	return slices.MinFunc(candidates, func(a, b string) int {
		return cmp.Or(cmp.Compare(cost(a), cost(b)), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	})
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
