package main

import (
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/restore"
)

func TestRestoreGroupsShowsTheOffsetsThatAGroupKeeps(t *testing.T) {
	var out strings.Builder
	printRestoredGroup(&out, "orders", restore.GroupReport{
		Group: "billing", Action: restore.GroupHasOffset, Existing: map[int32]int64{0: 0},
		Offsets: []restore.Commit{{Partition: 0, Saved: 40}, {Partition: 1, Saved: 50}},
	}, false)
	want := `orders: group "billing": already committed, so left alone
  partition 0: has offset 0; the saved offset is 40
  partition 1: has no offset; the saved offset is 50
`
	if out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
