package offload

import (
	"testing"
	"time"
)

func TestHowSoonRetentionCanTakeABacklog(t *testing.T) {
	const day, never = 24 * time.Hour, time.Duration(-1)
	now := time.Unix(1_800_000_000, 0)
	stamped := func(first, last time.Duration) backlog {
		return backlog{first: now.Add(-first), last: now.Add(-last), bytes: 100, waited: time.Minute}
	}
	sized := func(bytes, laterBytes int64) backlog {
		return backlog{first: now, last: now, bytes: bytes, laterBytes: laterBytes, waited: time.Minute}
	}
	byTime := func(limit time.Duration) *Retention { return &Retention{Time: limit, Bytes: -1} }
	bySize := func(limit int64) *Retention { return &Retention{Time: -1, Bytes: limit} }
	for name, c := range map[string]struct {
		backlog   backlog
		retention *Retention
		left      time.Duration
		urgent    bool
	}{
		"fresh":                            {stamped(time.Minute, 0), byTime(day), day, false},
		"a backfill":                       {stamped(2*day, 2*day), byTime(day), 0, true},
		"one fresh record keeps a segment": {stamped(2*day, time.Hour), byTime(day), 23 * time.Hour, false},
		"a fresh record before old ones":   {stamped(time.Hour, 2*day), byTime(day), 23 * time.Hour, false},
		"six minutes left":                 {stamped(54*time.Minute, 54*time.Minute), byTime(time.Hour), 6 * time.Minute, false},
		"five minutes left":                {stamped(55*time.Minute, 55*time.Minute), byTime(time.Hour), 5 * time.Minute, true},
		"busy, with a short retention":     {stamped(time.Minute, 0), byTime(4 * time.Minute), 4 * time.Minute, false},
		"quiet, with a short retention":    {stamped(2*time.Minute, 2*time.Minute), byTime(4 * time.Minute), 2 * time.Minute, true},
		"a retention of seconds":           {stamped(0, 0), byTime(time.Second), time.Second, true},
		"no limit":                         {stamped(9*day, 9*day), byTime(-1), never, false},
		"unknown, and recent":              {stamped(59*time.Minute, 0), nil, time.Minute, false},
		"unknown, and over an hour old":    {stamped(61*time.Minute, 0), nil, 0, true},
		"far below the size":               {sized(100, 0), bySize(1000), 10 * time.Minute, false},
		"half the size":                    {sized(500, 0), bySize(1000), 2 * time.Minute, true},
		"later segments fill the size":     {sized(100, 1000), bySize(1000), 0, false},
		"a size of 0":                      {sized(1, 0), bySize(0), 0, true},
		"the sooner of two limits":         {sized(100, 0), &Retention{Time: day, Bytes: 1000}, 10 * time.Minute, false},
	} {
		left, limited := timeLeft(c.backlog, c.retention, now)
		if !limited {
			left = never
		}
		if got := urgent(c.backlog, c.retention, now); left != c.left || got != c.urgent {
			t.Errorf("%s: %s left and urgent is %t, want %s and %t", name, left, got, c.left, c.urgent)
		}
	}
}
