package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
)

const (
	oauthMechanism = "OAUTHBEARER"
	// tokenRetryGap is the least time between a failed request for a token and the next.
	tokenRetryGap = time.Second
	// refusedTokenAge is how old a token must be for a broker's refusal to have it replaced.
	// A new one would most likely be refused too, and identity providers limit requests.
	refusedTokenAge = 10 * time.Second
)

// oauthBearer is the OAUTHBEARER mechanism. All connections, of every client made from Options, share its token.
type oauthBearer struct {
	extensions map[string]string
	fetch      func(context.Context) (token, error)

	mu        sync.Mutex // held during fetch, so that connections wait for one request
	token     token
	nextFetch time.Time
	failure   error // of the last fetch
}

func newOAuth(s settings, login jaas) (sasl.Mechanism, error) {
	if err := cmp.Or(login.check(), refuseOtherGrants(s, login)); err != nil {
		return nil, err
	}
	endpoint, err := newTokenEndpoint(s, login)
	if err != nil {
		return nil, err
	}
	extensions := login.withPrefix("extension_")
	maps.Copy(extensions, login.withPrefix("oauth.sasl.extension."))
	// RFC 7628, section 3.1.
	validName, validValue := regexp.MustCompile(`^[A-Za-z]+$`), regexp.MustCompile(`^[ -~\t\r\n]+$`)
	for name, value := range extensions {
		if name == "auth" || !validName.MatchString(name) || !validValue.MatchString(value) {
			return nil, fmt.Errorf(`sasl.jaas.config: the extension %q must have a name of letters only, other than "auth", and a value in ASCII`, name)
		}
	}
	return &oauthBearer{extensions: extensions, fetch: endpoint.fetch}, nil
}

// refuseOtherGrants refuses the settings with which Kafka's or Strimzi's client would get its token in another way.
func refuseOtherGrants(s settings, login jaas) error {
	refuse := func(name string) error {
		return fmt.Errorf("%s is not supported: OAUTHBEARER needs a token endpoint, a client id and a client secret", name)
	}
	if strings.HasSuffix(s["sasl.login.callback.handler.class"], ".IAMOAuthBearerLoginCallbackHandler") {
		return errors.New("sasl.login.callback.handler.class is Amazon MSK's: set sasl.mechanism=AWS_MSK_IAM, which the same port accepts")
	}
	const retriever = "sasl.oauthbearer.jwt.retriever.class"
	if class := s[retriever]; class != "" && !strings.HasSuffix(class, ".ClientCredentialsJwtRetriever") && !strings.HasSuffix(class, ".DefaultJwtRetriever") {
		return refuse(retriever + "=" + class)
	}
	for _, name := range []string{"sasl.oauthbearer.assertion.file", "sasl.oauthbearer.assertion.private.key.file"} {
		if s[name] != "" {
			return refuse(name)
		}
	}
	for _, name := range []string{
		"oauth.access.token", "oauth.access.token.location", "oauth.refresh.token", "oauth.refresh.token.location",
		"oauth.client.assertion", "oauth.client.assertion.location", "oauth.password.grant.username",
	} {
		if login.get(name) != "" {
			return refuse(name + " in sasl.jaas.config")
		}
	}
	return nil
}

func (*oauthBearer) Name() string { return oauthMechanism }

func (o *oauthBearer) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	current, err := o.currentToken(ctx)
	if err != nil {
		return nil, nil, err
	}
	session, first, err := oauth.Auth{Token: current.value, Extensions: o.extensions}.AsMechanism().Authenticate(ctx, host)
	return oauthSession{session, func() { o.refused(current) }}, first, err
}

// currentToken renews the token after 80% of its life, as Kafka's client does. While
// that fails it returns the old one until it expires, which outlasts a short outage.
func (o *oauthBearer) currentToken(ctx context.Context) (token, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !time.Now().Before(o.nextFetch) {
		fresh, err := o.fetch(ctx)
		switch {
		case err == nil:
			o.token, o.failure = fresh, nil
			o.nextFetch = fresh.issued.Add(fresh.expires.Sub(fresh.issued) / 5 * 4)
		case ctx.Err() != nil: // one client was closed, which says nothing about the endpoint
			return token{}, ctx.Err()
		default:
			o.failure = err
			o.nextFetch = time.Now().Add(max(tokenRetryGap, time.Until(o.token.expires)/4))
		}
	}
	if o.failure != nil && !time.Now().Before(o.token.expires) {
		return token{}, o.failure
	}
	return o.token, nil
}

// refused brings the renewal forward, since the token may have been revoked, or its signing key withdrawn.
func (o *oauthBearer) refused(t token) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if due := t.issued.Add(refusedTokenAge); t == o.token && o.failure == nil && due.Before(o.nextFetch) {
		o.nextFetch = due
	}
}

// oauthSession notices a broker's refusal, which is any challenge that is not empty.
type oauthSession struct {
	sasl.Session
	refused func()
}

func (s oauthSession) Challenge(challenge []byte) (bool, []byte, error) {
	if len(challenge) > 0 {
		s.refused()
	}
	return s.Session.Challenge(challenge)
}
