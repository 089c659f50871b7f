package topicpattern

import (
	"errors"
	"slices"
	"testing"
)

func TestAFilterWarnsOfEachPatternThatMatchesNothing(t *testing.T) {
	var f Filter
	if err := errors.Join(f.Include.Add("orders"), f.Include.Add("audit*"), f.Exclude.Add("scratch")); err != nil {
		t.Fatal(err)
	}
	want := []string{"--topics 'audit*' matches no topic; if it is meant as a glob, write 'audit.*'", "--exclude 'scratch' matches no topic"}
	if got := f.Warnings([]string{"orders", "audit0", "orders"}); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
