// The cookie goes only to this service's path on the proxy, and ends with the browser's session.
const COOKIE = "numafit-token";

document.getElementById("refused").hidden = !document.cookie.includes(`${COOKIE}=`);

document.querySelector("form").onsubmit = (event) => {
  event.preventDefault();
  const token = encodeURIComponent(document.getElementById("token").value.trim());
  document.cookie = `${COOKIE}=${token}; path=${location.pathname}; samesite=strict`;
  location.reload();
};
