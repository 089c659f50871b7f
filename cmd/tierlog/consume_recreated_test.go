package main

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFollowerSaysThatItsTopicWasMadeAgain(t *testing.T) {
	const oldID = "bG9zdC10b3BpYy1pZC0wMQ"
	for args, want := range map[string]exitStatus{"": exitPartial, "-p 0": exitPartial, "--topic-id " + oldID: exitDone} {
		synctest.Test(t, func(t *testing.T) {
			r := replacement{T: t, archive: t.TempDir()}
			archive := func(topicID, value string) {
				dir := t.TempDir()
				r.write(dir, "orders", 0, topicID, value)
				r.says(exitDone, "", "offload", "--archive", r.archive, "--log-dir", dir)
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
			if got != int(want) || stdout.String() != "old\n" || strings.Contains(stderr.String(), replacementTopicID) != (want == exitPartial) {
				t.Errorf("%q: exit status %d, after %q and %q", args, got, stdout.String(), stderr.String())
			}
		})
	}
}
