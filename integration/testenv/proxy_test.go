package testenv

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

func TestProxyFailsARequestBeforeOrAfterTheStoreActs(t *testing.T) {
	always := func(v Verdict) func(Request) Verdict { return func(Request) Verdict { return v } }
	for name, c := range map[string]struct {
		hooks  Hooks
		acts   bool
		status int // 0 for a broken connection
	}{
		"pass":       {Hooks{}, true, 200},
		"cut before": {Hooks{Before: always(Cut)}, false, 0},
		"cut after":  {Hooks{After: always(Cut)}, true, 0},
		"503 before": {Hooks{Before: always(Unavailable)}, false, 503},
		"503 after":  {Hooks{After: always(Unavailable)}, true, 503},
	} {
		t.Run(name, func(t *testing.T) {
			var acted atomic.Bool
			store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				acted.Store(true)
				fmt.Fprint(w, "reply")
			}))
			defer store.Close()
			proxy := StartProxy(t, store.URL)
			proxy.SetHooks(c.hooks)

			status := 0
			if reply, err := http.Post(proxy.URL+"/bucket/key?uploads", "", strings.NewReader("abc")); err == nil {
				status = reply.StatusCode
				reply.Body.Close()
			}
			if status != c.status || acted.Load() != c.acts {
				t.Errorf("status %d, store acted %t; want %d, %t", status, acted.Load(), c.status, c.acts)
			}
			want := Request{Method: "POST", Path: "/bucket/key", Query: "uploads", BodyBytes: 3}
			if c.acts {
				want.Status, want.ReplyBytes = 200, 5
			}
			if got := proxy.Take(); !slices.Equal(got, []Request{want}) {
				t.Errorf("counted %+v, want %+v", got, want)
			}
		})
	}
}
