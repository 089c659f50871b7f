package setting

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

// checkValue tries texts that must give a value, and texts whose error must hold some words.
func checkValue[T comparable](t *testing.T, newValue func(*T) pflag.Value, good map[string]T, bad map[string]string) {
	t.Helper()
	for text, want := range good {
		var got T
		if err := newValue(&got).Set(text); err != nil || got != want {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
	for text, words := range bad {
		if err := newValue(new(T)).Set(text); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q gives error %v, want one with %q", text, err, words)
		}
	}
}

func TestSizesReadAsPeopleTypeThem(t *testing.T) {
	checkValue(t, Size,
		map[string]int64{"0": 0, "4096": 4096, "1GiB": 1 << 30, "500 MB": 500e6, " 1.5kib ": 1536, "64Mi": 64 << 20},
		map[string]string{"": "1GiB", "-1": "1GiB", "lots": "1GiB", "9EiB": "1GiB", "1,5GB": "comma"})
}

func TestDurationsNeedAUnit(t *testing.T) {
	checkValue(t, Duration,
		map[string]time.Duration{
			"0": 0, "0s": 0, "90s": 90 * time.Second, "7d": 168 * time.Hour, "7D": 168 * time.Hour, "1d12h": 36 * time.Hour,
			"1d 12h": 36 * time.Hour, "1.5d": 36 * time.Hour, "2w": 336 * time.Hour, "1m500ms": 60500 * time.Millisecond,
		},
		map[string]string{"": "unit", "90": "unit", "1h30": "unit", "-1s": "unit", "1y": "unit", "6M": "months", "99999w": "292", "15000w15000w": "292"})
}

func TestTimesAreUTCUnlessZonedAndNeverGuessed(t *testing.T) {
	noon := time.Date(2024, 3, 1, 12, 0, 0, 0, time.UTC)
	checkValue(t, Time,
		map[string]time.Time{
			"2024-03-01T12:00:00Z": noon, "2024-03-01t12:00:00z": noon, "2024-03-01 12:00:00": noon, "2024-03-01 12:00 UTC": noon,
			"2024-03-01T14:00:00+02:00": noon, "2024-03-01 07:00:00 -0500": noon, "1709294400000": noon,
			"2024-03-01T12:00:00.250Z": noon.Add(250 * time.Millisecond), "2024-03-01": noon.Add(-12 * time.Hour),
			"1": time.Unix(0, 1e6).UTC(),
		},
		map[string]string{
			"01/02/2024": "YYYY-MM-DD", "1.2.2024": "YYYY-MM-DD", "1709294400": "1709294400000", "20240301": "2024-03-01",
			"1709294400000000": "write 1709294400000 ", "2024-02-30": "such as", "-1": "such as", "0001-01-01": "1970",
		})
}

func TestNumbersThatMayBeDatesAreRefused(t *testing.T) {
	checkValue(t, Time,
		map[string]time.Time{"0": time.Unix(0, 0).UTC(), "15000": time.Unix(15, 0).UTC(), "946684800000": time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)},
		map[string]string{
			"2023": "write 2023-01-01", " 2023 ": "ambiguous", "0930": "ambiguous", "9999": "ambiguous",
			"01032024": "ambiguous", "20240230": "ambiguous", "202403": "write 2024-03-01",
			"202403011230": "write 2024-03-01T12:30:00Z", "20240301123005": "write 2024-03-01T12:30:05Z",
		})
}

func TestIntsAreDecimalAndBounded(t *testing.T) {
	checkValue(t, func(n *int32) pflag.Value { return Int(n, 0, math.MaxInt32) },
		map[string]int32{"0": 0, "010": 10},
		map[string]string{"-1": "0 or more", "1.5": "whole", "4294967296": "to 2147483647"})
}

func TestEnumsIgnoreLetterCase(t *testing.T) {
	checkValue(t, func(s *string) pflag.Value { return Enum(s, "read_committed", "AES256") },
		map[string]string{"READ-Committed": "read_committed", "aes256": "AES256"},
		map[string]string{"read": "read_committed or AES256"})
}
