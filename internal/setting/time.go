package setting

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/config"
)

// Time is an instant: RFC 3339 (also with a space for the T, or without
// seconds), a date, or milliseconds since the epoch. Without a zone it is UTC.
// A number that may be a year or a date is refused.
func Time(target *time.Time) pflag.Value {
	return value[time.Time]{target: target, kind: "time", parse: parseTime, format: func(t time.Time) string { return t.Format(time.RFC3339Nano) }}
}

func parseTime(text string) (time.Time, error) {
	if n, err := strconv.ParseUint(text, 10, 63); err == nil {
		if err := checkNotDate(text); err != nil {
			return time.Time{}, err
		}
		return fromEpoch(int64(n))
	}
	if regexp.MustCompile(`^\d\d?[/.-]\d\d?[/.-]\d\d`).MatchString(text) {
		return time.Time{}, errors.New("the order of day and month is ambiguous: write the date as YYYY-MM-DD")
	}
	text = strings.Replace(strings.ToUpper(text), " UTC", "Z", 1)
	for _, clock := range []string{"", "T15:04:05", " 15:04:05", "T15:04", " 15:04"} {
		for _, zone := range []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700"} {
			if t, err := time.Parse(time.DateOnly+clock+zone, text); err == nil {
				if t.Unix() < 0 {
					return time.Time{}, errors.New("timestamps begin in 1970")
				}
				return t.UTC(), nil
			}
		}
	}
	return time.Time{}, errors.New("use a time such as 2024-03-01T12:00:00Z, a date such as 2024-03-01, or epoch milliseconds")
}

// checkNotDate refuses digits that may be a year, or a date without its
// separators. Four or eight digits are always refused.
func checkNotDate(digits string) error {
	const compact = "20060102150405"
	var suggestion string
	switch len(digits) {
	case 4, 6, 8:
		suggestion = time.DateOnly
	case 12, 14:
		suggestion = time.RFC3339
	default:
		return nil
	}
	if date, err := time.Parse(compact[:len(digits)], digits); err == nil && date.Year() >= 1970 && date.Year() < 2100 {
		return fmt.Errorf("it is ambiguous, and looks more like a date than epoch milliseconds: write %s", date.Format(suggestion))
	}
	if len(digits) == 4 || len(digits) == 8 {
		return errors.New("a number of four or eight digits is ambiguous: write a date as YYYY-MM-DD, or a time such as 2024-03-01T12:00:00Z")
	}
	return nil
}

// fromEpoch refuses the numbers that are a present-day time in another unit.
func fromEpoch(n int64) (time.Time, error) {
	switch {
	case n >= 1e9 && n < 1e10:
		return time.Time{}, fmt.Errorf("it looks like epoch seconds: write %d for milliseconds, or %s", n*1000, time.Unix(n, 0).UTC().Format(time.RFC3339))
	case n >= 1e15 && n < 1e16, n >= 1e18 && n < 4e18:
		return time.Time{}, fmt.Errorf("it looks like epoch microseconds or nanoseconds: write %.13s for milliseconds", strconv.FormatInt(n, 10))
	}
	return time.UnixMilli(n).UTC(), nil
}

// TimeOrAge is a Time, or a duration before now, such as 2h or "2h ago".
func TimeOrAge(target *time.Time, now time.Time) pflag.Value {
	flag := Time(target).(value[time.Time])
	flag.parse = func(text string) (time.Time, error) {
		age := strings.TrimSpace(strings.TrimSuffix(strings.TrimPrefix(text, "-"), "ago"))
		if !regexp.MustCompile(`^[\d. ]+[a-zA-Zµ][\w.µ ]*$`).MatchString(age) {
			t, err := parseTime(text)
			if err != nil {
				err = fmt.Errorf("%w; or give an age such as 2h", err)
			}
			return t, err
		}
		d, err := config.ParseDuration(age)
		return now.Add(-d), err
	}
	return flag
}
