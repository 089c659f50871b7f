package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// ParseSize reads a number of bytes, such as 4096, 1GiB or "500 MB". KB, MB and GB
// are powers of 1000, and KiB, MiB and GiB of 1024.
func ParseSize(text string) (int64, error) {
	// The library drops commas, and so would read 1,5GB as 15GB.
	if strings.Contains(text, ",") {
		return 0, errors.New("a comma is ambiguous: write it like 1500MB or 1.5GB")
	}
	n, err := humanize.ParseBytes(text)
	if err != nil || n > math.MaxInt64 {
		return 0, errors.New("use a size such as 4096, 500MB or 1GiB")
	}
	return int64(n), nil
}

// ParseDuration reads a length of time, such as 90s, 7d, 1d12h or 2w. A day is
// 24 hours. A number other than 0 needs a unit.
func ParseDuration(text string) (time.Duration, error) {
	if text == "0" {
		return 0, nil
	}
	const term = `(\d+(?:\.\d+)?) *(ns|us|µs|ms|s|m|h|d|w) *`
	if regexp.MustCompile(`\d *M( |\d|$)`).MatchString(text) {
		return 0, errors.New("a capital M may mean minutes or months: use m for minutes, or days such as 30d")
	}
	text = strings.ToLower(text)
	if !regexp.MustCompile(`^(` + term + `)+$`).MatchString(text) {
		return 0, errors.New("use a number with a unit (ms, s, m, h, d or w), such as 90s, 7d or 1d12h")
	}
	var total time.Duration
	for _, match := range regexp.MustCompile(term).FindAllStringSubmatch(text, -1) {
		unit, times := match[2], time.Duration(1)
		switch unit {
		case "d":
			unit, times = "h", 24
		case "w":
			unit, times = "h", 7*24
		}
		d, err := time.ParseDuration(match[1] + unit)
		if err != nil || d > (math.MaxInt64-total)/times {
			return 0, errors.New("the longest duration is 292 years")
		}
		total += d * times
	}
	return total, nil
}

// ParseBool reads true, yes, on or 1, and false, no, off or 0, in any letter case.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("use true or false")
}

// ParseChoice returns the choice that text names, in any letter case and with
// either "-" or "_".
func ParseChoice(text string, choices ...string) (string, error) {
	for _, choice := range choices {
		if strings.EqualFold(strings.ReplaceAll(text, "-", "_"), strings.ReplaceAll(choice, "-", "_")) {
			return choice, nil
		}
	}
	return "", fmt.Errorf("use %s", strings.Join(choices, " or "))
}
