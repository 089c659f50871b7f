package reload

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAValidChangeThatHasSettledIsLoaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "number")
		write := func(text string) {
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		write("1")
		value, err := Load(func(files [][]byte, _ *int) (*int, error) {
			n, err := strconv.Atoi(string(files[0]))
			return &n, err
		}, path)
		if err != nil {
			t.Fatal(err)
		}
		reports := make(chan error, 10)
		go value.Watch(t.Context(), func(err error) { reports <- err })
		expect := func(after time.Duration, want, reported int, failed bool) {
			t.Helper()
			time.Sleep(after)
			if *value.Get() != want || len(reports) != reported || reported > 0 && (<-reports != nil) != failed {
				t.Fatalf("the value is %d, want %d after %d reports", *value.Get(), want, reported)
			}
		}
		expect(5*interval/2, 1, 0, false)
		write("2")
		expect(interval, 1, 0, false)
		write("23")
		expect(5*interval, 23, 1, false)
		write("x")
		expect(5*interval, 23, 1, true)
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
		expect(5*interval, 23, 1, true)
		write("4")
		expect(5*interval, 4, 1, false)
	})
}
