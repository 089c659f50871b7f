package tier_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
)

// prunes says whether one Run of the turn called its function.
func prunes(t *testing.T, turn *tier.PruneTurn) (called bool) {
	t.Helper()
	_, err := turn.Run(t.Context(), func(context.Context) error { called = true; return nil })
	must(t, err)
	return called
}

func TestOneOfSeveralPrunersDoesEachWorkHoweverLongItTakes(t *testing.T) {
	for _, takes := range []time.Duration{time.Second, 10 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			b := buckettest.NewMemory()
			var mu sync.Mutex
			pruners := map[string]map[string]bool{"these rules": {}, "other rules": {}}
			var running sync.WaitGroup
			end := time.Now().Add(48 * time.Hour)
			for work := range maps.Keys(pruners) {
				for i := range 4 {
					name := fmt.Sprint("broker-", i)
					turn := openArchive(t, b).NewPruneTurn(work, name, time.Hour)
					running.Go(func() {
						for ; time.Now().Before(end); time.Sleep(time.Hour) {
							_, err := turn.Run(t.Context(), func(context.Context) error {
								time.Sleep(takes)
								mu.Lock()
								defer mu.Unlock()
								pruners[work][name] = true
								return nil
							})
							if err != nil {
								t.Error(err)
							}
						}
					})
				}
			}
			running.Wait()
			for work, names := range pruners {
				if len(names) != 1 {
					t.Errorf("when a prune takes %s, %s were applied by %v", takes, work, names)
				}
			}
		})
	}
}

func TestADeadHoldersTurnIsTakenOverWhateverItsClockSaid(t *testing.T) {
	const century = 100 * 365 * 24 * time.Hour
	for skew, wantHours := range map[time.Duration]int{0: 2, century: 2, -century: 0} {
		synctest.Test(t, func(t *testing.T) {
			b := buckettest.NewMemory()
			_, err := archive.NewStore(b, archive.Options{}).UpdateTurn(t.Context(), "rules", func(archive.Turn) (archive.Turn, error) {
				return archive.Turn{Holder: "dead", At: time.Now().Add(skew).UnixMilli()}, nil
			})
			must(t, err)
			turn := openArchive(t, b).NewPruneTurn("rules", "alive", time.Hour)
			hours := 0
			for ; hours < 10 && !prunes(t, turn); hours++ {
				time.Sleep(time.Hour)
			}
			if hours != wantHours {
				t.Errorf("a clock %s ahead: taken over after %d hours, want %d", skew, hours, wantHours)
			}
		})
	}
}

func TestAPrunerThatMayNotDeleteGivesItsTurnUp(t *testing.T) {
	a := openArchive(t, buckettest.NewMemory())
	first, second := a.NewPruneTurn("rules", "first", time.Hour), a.NewPruneTurn("rules", "second", time.Hour)
	for _, failure := range []error{errors.New("a damaged manifest"), bucket.ErrDenied} {
		if _, err := first.Run(t.Context(), func(context.Context) error { return failure }); !errors.Is(err, failure) {
			t.Fatal(err)
		}
		if got, want := prunes(t, second), errors.Is(failure, bucket.ErrDenied); got != want {
			t.Errorf("after %q the second pruned: %v", failure, got)
		}
	}
}

func TestADamagedTurnIsFree(t *testing.T) {
	b := buckettest.NewMemory()
	a := openArchive(t, b)
	prunes(t, a.NewPruneTurn("rules", "first", time.Hour))
	for entry, err := range b.List(t.Context(), "turns/", bucket.ListOptions{}) {
		must(t, err)
		_, err = bucketio.PutBytes(t.Context(), b, entry.Key, []byte("{"), bucket.PutOptions{})
		must(t, err)
	}
	if !prunes(t, a.NewPruneTurn("rules", "second", time.Hour)) {
		t.Error("a damaged turn stopped the pruning")
	}
}
