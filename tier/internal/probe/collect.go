package probe

import (
	"context"
	"regexp"
	"time"

	"github.com/tierlog/tierlog/tier/bucket"
)

// abandonedAfter is far longer than a probe runs. Deleting the object of a
// running probe would make it fail.
const abandonedAfter = time.Hour

// Collect deletes the objects that earlier probes left behind, and returns their number. It
// ignores keys that Run would not have made.
func Collect(ctx context.Context, b bucket.Bucket, dryRun bool) (int, error) {
	madeByRun := regexp.MustCompile(`^` + dir + `[A-Z2-7]{26,}$`) // as from rand.Text
	var abandoned []string
	for entry, err := range b.List(ctx, dir, bucket.ListOptions{}) {
		if err != nil {
			return 0, err
		}
		if madeByRun.MatchString(entry.Key) && time.Since(entry.ModTime) > abandonedAfter {
			abandoned = append(abandoned, entry.Key)
		}
	}
	if dryRun {
		return len(abandoned), nil
	}
	for deleted, key := range abandoned {
		if err := b.Delete(ctx, key); err != nil {
			return deleted, err
		}
	}
	return len(abandoned), nil
}
