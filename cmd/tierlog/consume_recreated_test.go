package main

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

func TestAFollowerSaysThatItsTopicWasMadeAgain(t *testing.T) {
	const oldID = "bG9zdC10b3BpYy1pZC0wMQ"
	for args, want := range map[string]exit.Status{"": exit.Partial, "-p 0": exit.Partial, "--topic-id " + oldID: exit.Done} {
		synctest.Test(t, func(t *testing.T) {
			r := replacement{T: t, archive: t.TempDir()}
			archive := func(topicID, value string) {
				dir := t.TempDir()
				r.write(dir, "orders", 0, topicID, value)
				r.says(exit.Done, "", "offload", "--archive", r.archive, "--log-dir", dir)
			}
			archive(oldID, "old")
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			var stdout, stderr strings.Builder
			status := make(chan int, 1)
			go func() {
				status <- run(ctx, strings.Fields("consume -t orders --follow --archive "+r.archive+" "+args), nil, nil, &stdout, &stderr)
			}()
			time.Sleep(time.Second)
			archive(replacementTopicID, "new")
			got := <-status
			if got != int(want) || stdout.String() != "old\n" || strings.Contains(stderr.String(), replacementTopicID) != (want == exit.Partial) {
				t.Errorf("%q: exit status %d, after %q and %q", args, got, stdout.String(), stderr.String())
			}
		})
	}
}

func TestConsumeReadsTheLiveTopicOfAName(t *testing.T) {
	const oldID = "bG9zdC10b3BpYy1pZC0wMQ"
	r, oldDir, newDir := replacement{T: t, archive: t.TempDir()}, t.TempDir(), t.TempDir()
	r.write(oldDir, "orders", 0, oldID, "old")
	r.write(newDir, "orders", 0, replacementTopicID, "new")
	read := func(dir, args string) result {
		t.Helper()
		return tierlog(t, exit.Done, strings.Fields("consume -t orders --archive "+r.archive+" --log-dir "+dir+" "+args)...)
	}
	r.says(exit.Done, "", "offload", "--archive", r.archive, "--log-dir", oldDir)
	read(newDir, "").printsExactly("new\n").says("the archive has nothing of orders-0")
	r.says(exit.Done, "", "offload", "--archive", r.archive, "--log-dir", newDir)

	// Once the cluster has named the new id, a broker that still has the old one does not count.
	store, err := filesystem.New(r.archive)
	must(t, err)
	archive, err := tier.Open(t.Context(), store, tier.Options{})
	must(t, err)
	defer archive.Close()
	must(t, archive.SetCurrent(t.Context(), "orders", replacementTopicID))
	read(oldDir, "").printsExactly("new\n").says("--topic-id=" + oldID)
	read(oldDir, "-p 0").printsExactly("new\n")
	read(oldDir, "--topic-id="+oldID).printsExactly("old\n").saysNothing()
}
