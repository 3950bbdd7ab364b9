package console

import (
	"net/http"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
)

const keyHeader = "X-Console-Key"

func (s *site) signIn(w http.ResponseWriter, r *http.Request) {
	// A HEAD comes from something that previews links, and must not use one up.
	var token string
	if r.Method == http.MethodGet {
		token = r.URL.Query().Get("token")
	}
	secrets, err := calls.SignIn.Call(r.Context(), s.monitor, token)
	if err != nil {
		refuse(w, err)
		return
	}
	http.SetCookie(w, &http.Cookie{
		Name: *s.cookieName.Load(), Value: secrets.Cookie,
		Path: "/", MaxAge: int(calls.VisitLifetime.Seconds()), HttpOnly: true, SameSite: http.SameSiteLaxMode,
	})
	http.Redirect(w, r, "/#key="+secrets.Key, http.StatusSeeOther)
}

func signOut(v visit) (calls.None, error) {
	return calls.SignOut.Call(v.Context(), v.monitor, v.key)
}

// withCookie tries each cookie of the console's name, since a page on another port can
// add its own. It tries "" if there is none, for the monitor's refusal.
func (s *site) withCookie(r *http.Request, try func(string) error) (err error) {
	const most = 8
	cookies := r.CookiesNamed(*s.cookieName.Load())
	if len(cookies) == 0 {
		return try("")
	}
	// Browsers send last the one with the shortest path, which is the console's.
	for _, cookie := range cookies[max(len(cookies)-most, 0):] {
		if err = try(cookie.Value); fault.KindOf(err) != fault.Withheld {
			break
		}
	}
	return err
}

func (s *site) forVisitors(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := s.withCookie(r, func(cookie string) error {
			_, err := calls.HasCookie.Call(r.Context(), s.monitor, cookie)
			return err
		}); err != nil {
			refuse(w, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *site) forThePage(next pageHandler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := visit{Request: r, monitor: s.monitor, key: r.Header.Get(keyHeader)}
		err := s.withCookie(r, func(cookie string) (err error) {
			v.visitor, err = calls.WhoVisits.Call(r.Context(), s.monitor, calls.Secrets{Cookie: cookie, Key: v.key})
			return err
		})
		if err == nil {
			err = next(w, v)
		}
		if err != nil {
			refuse(w, err)
		}
	})
}

func refuse(w http.ResponseWriter, err error) {
	status, known := map[fault.Kind]int{
		fault.Withheld: http.StatusUnauthorized, fault.Invalid: http.StatusBadRequest, fault.Forbidden: http.StatusForbidden,
		fault.NotFound: http.StatusNotFound, fault.Conflict: http.StatusConflict, fault.TooLarge: http.StatusRequestEntityTooLarge,
		fault.Busy: http.StatusServiceUnavailable,
	}[fault.KindOf(err)]
	if !known {
		status = http.StatusInternalServerError
	}
	http.Error(w, escape.Text(err.Error()), status)
}
