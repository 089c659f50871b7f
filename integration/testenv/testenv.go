// Package testenv gives tests the real things that tierlog works with: log
// directories that Kafka wrote, MinIO and SeaweedFS, a Kafka cluster, and proxies
// that watch and disturb the traffic to a store, or imitate another store.
//
// Servers listen on loopback only and stop when their test ends. They come
// from "make tools". A test that needs one is skipped under -short; otherwise
// a missing server is a failure.
//
// The package imports nothing else of tierlog, so any package's tests can use it.
// Like all under integration/, it is no part of the promised API.
package testenv

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Root returns the directory that holds go.mod.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	must(t, err)
	for {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			t.Fatal("no go.mod above the working directory")
		}
		dir = parent
	}
}

// Eventually polls until check returns nil. It fails the test with check's
// last error after a time that only a real fault should reach.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	start, limit := time.Now(), patience(2*time.Minute)
	for {
		err := check()
		if err == nil {
			return
		}
		waited := time.Since(start)
		if waited > limit {
			t.Fatalf("gave up waiting: %v", err)
		}
		// Many checks start a program, so a long wait polls less often.
		time.Sleep(min(50*time.Millisecond+waited/10, 500*time.Millisecond))
	}
}

const patienceVariable = "TESTENV_PATIENCE"

// LimitWaits makes each wait for a condition, a process or the Java consumer
// fail after limit, until the test ends. The test must not be parallel.
func LimitWaits(t testing.TB, limit time.Duration) { t.Setenv(patienceVariable, limit.String()) }

// patience returns the limit that LimitWaits set, or else usual.
func patience(usual time.Duration) time.Duration {
	if limit, err := time.ParseDuration(os.Getenv(patienceVariable)); err == nil {
		return limit
	}
	return usual
}

// Tool returns the path of something that "make tools" installs, such as "bin/kcat".
func Tool(t testing.TB, name string) string {
	t.Helper()
	if testing.Short() {
		t.Skipf("-short leaves out tests that need .tools/%s", name)
	}
	path := filepath.Join(Root(t), ".tools", name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run make tools", err)
	}
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
