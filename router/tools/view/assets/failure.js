// Shows a script's error on the page. It runs before the other scripts, so it also sees one that does not parse.

function showFailure(reason) {
  const notice = document.getElementById("failure");
  notice.textContent = `The viewer met a script error, so the picture may be missing or wrong: ${reason}`;
  notice.hidden = false;
}

addEventListener("error", (event) => showFailure(event.message));
addEventListener("unhandledrejection", (event) => showFailure(event.reason));
